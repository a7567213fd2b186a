"""Scores a model on clean, attacked and corrupted images."""

import hashlib
import json
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import mmcv
import mmdet
import mmengine
import torch
from mmengine.config import Config

from ..config_loading import resolve_model_files
from ..corruptions import AzimuthAxis
from ..datasets.images import is_raster, write_scene
from ..errors import InputError
from ..files import lock_directory
from ..metrics import MetricContext, OperatingPoint, get_primary_metric
from ..metrics.corruption import summarize_corruption_rows
from ..reporting import FORMAT, OUTPUT_NAMES, StoredResults, is_inconclusive, write_report
from ..reporting.outputs import require_replaceable
from ..reporting.requirements import Requirement, evaluate_requirements, parse_requirements
from ..structures.geometry import is_rotated
from ..version import __version__
from ..victims import Victim, load_victim
from ..victims.loading import get_evaluation_pipeline
from .cache import ResultCache
from .checks import STEPS_PER_IMAGE, SanityChecks, check_clean_metric, check_train_test_overlap
from .conditions import (
    CLEAN,
    STANDARD_SUITE,
    AttackCondition,
    AttackConfig,
    Condition,
    CorruptionCondition,
    ThreatOverrides,
    add_non_adaptive_conditions,
    add_random_placement_conditions,
    build_attack_conditions,
    build_corruption_conditions,
    get_configured_attacks,
)
from .data import (
    EvaluationSet,
    compute_data_hash,
    create_training_sampler,
    find_images,
    get_shore_subset_masks,
    hash_checkpoint,
    list_training_files,
    prepare_ground_truth,
)
from .distributed import DistributedExecutor
from .examples import render_corruption_gallery, render_worst_case_examples
from .objects import build_object_table
from .requirements import validate_planned_requirements
from .results import Evaluation, SerializedRow
from .runner import BenchmarkRunner
from .victim_objects import build_victim_config, get_black_box_attacks, hash_victim
from .worker import Worker


@dataclass(frozen=True)
class BenchmarkConfig:
    """A validated request for a benchmark.

    Attributes:
        cfg: The model's config.
        checkpoint: The model's weights; None if the model is given as an object.
        output_directory: Receives the cache and the report.
        data: The data directory, if it is not that of ``cfg``.
        conditions: The attack rows.
        corruption_conditions: The corruption rows.
        is_standard_suite: Whether only rows under the first row's threat compete for the headline.
        operating_point: The thresholds of the counted detections.
        save_images: Whether to write the attacked and corrupted images.
        run_checks: Whether to run the sanity checks.
        source: A surrogate for the transfer check, as ``dict(config=..., checkpoint=...)``.
        requirements: The limits on the metrics.
    """

    cfg: Config
    checkpoint: str | Path | None
    output_directory: Path
    data: str | Path | None
    conditions: Sequence[AttackCondition]
    corruption_conditions: Sequence[CorruptionCondition]
    is_standard_suite: bool
    operating_point: OperatingPoint
    save_images: bool
    run_checks: bool
    source: dict | None
    requirements: Sequence[Requirement]


def _describe_model(config: BenchmarkConfig, worker: Worker) -> tuple[dict, dict]:
    """Return the names and the hashes of the model."""
    cfg, victim = config.cfg, worker.victim
    if config.checkpoint is None:
        scenes = map(worker.load_scene, range(len(worker.records)))
        return dict(config=victim.name, checkpoint=''), hash_victim(victim, scenes)
    hashes = dict(
        config=hashlib.sha256(repr((cfg.model, get_evaluation_pipeline(cfg))).encode()).hexdigest(),
        checkpoint=hash_checkpoint(config.checkpoint) or str(config.checkpoint),
    )
    if victim.defence:
        path = cfg.model.data_preprocessor.checkpoint
        hashes['defence'] = hash_checkpoint(path) or str(path)
    names = dict(config=Path(cfg.filename or '').name, checkpoint=Path(config.checkpoint).name)
    return names, hashes


def _describe_inputs(config: BenchmarkConfig, worker: Worker, images: EvaluationSet) -> dict:
    """Return the entries of results.json that record what the results were made from."""
    victim, (names, hashes) = worker.victim, _describe_model(config, worker)
    libraries = dict(torch=torch, mmcv=mmcv, mmengine=mmengine, mmdet=mmdet)
    versions = {name: str(library.__version__) for name, library in libraries.items()}
    box_type = 'rotated' if is_rotated(worker.records[0].boxes) else 'enclosing'
    return dict(
        detector=names,
        split=images.split,
        image_count=len(worker.records),
        access='gradients' if victim.has_gradients else 'predictions',
        labels='data' if images.is_labelled else 'model',
        **dict(box_type=box_type) if victim.is_rotated else {},
        seed=worker.seed,
        hashes=dict(hashes, data=compute_data_hash(worker.records)),
        device=str(victim.device),
        precision=victim.precision,
        versions=versions | getattr(victim.adapter, 'library_versions', {}),
        version=__version__,
        counting=config.operating_point.to_dict(),
    )


def _open_cache(output_directory: Path, inputs: dict, worker: Worker) -> ResultCache:
    first_tiles = [worker.victim.get_tile_windows(size)[:1] for size in worker.sizes]
    key = dict(inputs['hashes'], seed=inputs['seed'], precision=inputs['precision'])
    key['tiles'] = first_tiles if any(first_tiles) else None
    return ResultCache(output_directory, key, OUTPUT_NAMES)


def _print_time_estimate(config: BenchmarkConfig, runner: BenchmarkRunner) -> None:
    attacks, corruptions = config.conditions, config.corruption_conditions
    checked_count = len(runner.worker.sanity_check_indices) if config.run_checks and attacks else 0
    seconds = runner.estimate_seconds([*attacks, *corruptions], STEPS_PER_IMAGE * checked_count)
    length, unit = (
        (3600, 'hours') if seconds > 7200 else (60, 'minutes') if seconds > 120 else (1, 'seconds')
    )
    corruption_text = f' and {len(corruptions)} corruption row(s)' if corruptions else ''
    print(
        f'{len(attacks)} attack(s){corruption_text} on {len(runner.records)} images should take '
        f'about {max(1, round(seconds / length))} {unit}. '
        'The same command resumes; --limit N uses fewer images.',
        file=sys.stderr,
    )


def _save_images(runner: BenchmarkRunner, evaluation: Evaluation, output_directory: Path) -> str:
    name = f'images/{evaluation.condition.directory_name}'

    def save_image(position: int) -> str:
        scene = runner.load_attacked_scene(evaluation, position)
        return write_scene(output_directory / name, scene)

    # Tiled scenes are too large to hold several at once, and raster encoding is not thread-safe.
    is_sequential = any(runner.tile_counts) or any(is_raster(r.path) for r in runner.records)
    list((map if is_sequential else runner.worker.pool.map)(save_image, evaluation.image_indices))
    return name


def _evaluate_corruptions(
    config: BenchmarkConfig, runner: BenchmarkRunner, clean: Evaluation, context: MetricContext
) -> list[SerializedRow]:
    """Return each serialised row. Its detections are then freed, since a suite has 65 rows."""
    serialized: list[Future[SerializedRow]] = []

    def serialize(future: Future[Evaluation]) -> SerializedRow:
        return future.result().serialize(clean, context, is_in_mpc=True)

    for condition in config.corruption_conditions:  # the pool scores each row during the next one
        future = runner.submit(condition)
        if serialized:
            serialized[-1].result()
        serialized.append(runner.worker.pool.submit(serialize, future))
        if config.save_images:
            row = serialized[-1].result().row
            row['images'] = _save_images(runner, future.result(), config.output_directory)
    return [future.result() for future in serialized]


def _run_benchmark(
    config: BenchmarkConfig, worker: Worker, executor: DistributedExecutor, images: EvaluationSet
) -> StoredResults:
    inputs, conditions = _describe_inputs(config, worker, images), config.conditions
    runner = BenchmarkRunner(worker, _open_cache(config.output_directory, inputs, worker), executor)
    require_replaceable(config.output_directory)
    corruptions = config.corruption_conditions
    all_conditions: list[Condition] = [*conditions, *corruptions]
    for condition in all_conditions:  # a conflict with the cache should not surface after hours
        runner.register(condition, range(len(worker.records)))
    if inputs.get('box_type') == 'enclosing':
        print(
            'warning: the labels are upright, so the rotated detections are scored by their '
            'enclosing boxes',
            file=sys.stderr,
        )
    _print_time_estimate(config, runner)
    subset_masks = get_shore_subset_masks(config.cfg, images)
    context = MetricContext(images.class_names, config.operating_point, subset_masks)

    clean = runner.submit(CLEAN).result()
    if not (clean_check := check_clean_metric(clean)).passed:
        print(f'warning: {clean_check.detail}', file=sys.stderr)
    evaluations = []
    serialized = [worker.pool.submit(clean.serialize, clean, context, bool(corruptions))]
    validate_planned_requirements(config.requirements, serialized[0], all_conditions)
    for condition in conditions:  # the pool scores each row during the next attack
        evaluations.append(future := runner.submit(condition))
        serialized.append(worker.pool.submit(lambda f=future: f.result().serialize(clean, context)))
    attack_rows = [(c, future.result()) for c, future in zip(conditions, evaluations, strict=True)]
    corruption_rows = _evaluate_corruptions(config, runner, clean, context)
    rows, curves, outcomes = zip(*(f.result() for f in serialized), *corruption_rows, strict=True)

    checks = dict(clean_metric=clean_check) if config.run_checks or not clean_check.passed else {}
    check_rows, examples = [], []
    if attack_rows:
        threat = conditions[0].attack.threat if config.is_standard_suite else None
        eligible = [row for row in attack_rows if threat in (None, row[0].attack.threat)]
        headline, worst = min(eligible, key=lambda row: row[1].primary_metric)
        headline_index = 1 + conditions.index(headline)
        if config.run_checks:
            sanity_checks = SanityChecks(runner, attack_rows, headline, config.source)
            checks |= sanity_checks.run()
            check_rows = sanity_checks.baseline_rows
        if headline.attack.threat.space == 'stored' and not worst.invalid_gradient_count:
            examples = render_worst_case_examples(runner, clean, worst, context)
    else:
        indices = range(1, len(rows))
        headline_index = min(indices, key=lambda i: get_primary_metric(rows[i]), default=0)
    if config.run_checks:
        training_files = list_training_files(config.cfg, worker.victim, config.data, images.index)
        files = [record.path for record in worker.records]
        checks['overlap'] = check_train_test_overlap(files, training_files)
    if config.save_images:
        for row, (_, evaluation) in zip(rows[1:], attack_rows, strict=False):
            row['images'] = _save_images(runner, evaluation, config.output_directory)
    corruption_summary, gallery = {}, []
    if corruptions:
        merged_rows = [row | entry for row, entry, _ in corruption_rows]
        corruption_summary = summarize_corruption_rows(rows[0] | curves[0], merged_rows)
        gallery = [render_corruption_gallery(runner, clean, corruptions, context)]
    content = dict(
        format=FORMAT,
        rows=rows,
        headline=headline_index,
        **corruption_summary,
        **inputs,
        tiled_images=sum(map(bool, runner.tile_counts)),
        checks=[result.to_dict(check_id) for check_id, result in checks.items()],
        check_rows=check_rows,
    )
    content['requirements'] = evaluate_requirements(config.requirements, content)
    return StoredResults(
        json.loads(json.dumps(dict(content, inconclusive=is_inconclusive(content)), default=str)),
        [dict(entry, data=inputs['hashes']['data']) for entry in curves],
        examples,
        gallery,
        build_object_table(worker.records, context, outcomes),
    )


def _parse_source(source: Sequence[str | Path] | str | Path) -> dict[str, str]:
    paths = [str(source)] if isinstance(source, str | Path) else list(map(str, source))
    if len(paths) > 2:
        raise InputError(f'--source takes CONFIG CHECKPOINT or one .pt file, not {paths}')
    return dict(zip(('config', 'checkpoint')[-len(paths) :], paths, strict=True))


def benchmark(
    config: str | Path | Config | Victim,
    checkpoint: str | Path | None = None,
    out: str | Path | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    attacks: Sequence[AttackConfig] | None = None,
    eps: Sequence[float] | None = None,
    steps: int | None = None,
    seed: int = 0,
    save_images: bool = False,
    limit: int | None = None,
    device: str | None = None,
    precision: str = 'auto',
    batch_size: int | None = None,
    checks: bool = True,
    source: Sequence[str | Path] | str | Path | None = None,
    score_thr: float = 0.5,
    iou_thr: float = 0.5,
    launcher: str = 'none',
    tile: int | None = None,
    corruptions: str | Sequence[str] | None = None,
    severities: Sequence[int] | None = None,
    azimuth_axis: AzimuthAxis = 'random',
    require: str | Sequence[str] | None = None,
    norm: str | None = None,
    region: str | None = None,
    objective: str | None = None,
) -> dict:
    """Run a benchmark and write its report, as ``mmdet-sar-adv benchmark`` does.

    Args:
        config: The model's MMDetection config, the path of an Ultralytics checkpoint, or a
            :class:`Victim`.
        checkpoint: The weights for an MMDetection config.
        out: The output directory. A run with the same inputs resumes in it.
        data: A data directory; by default the config's test set.
        split: A split of the data directory.
        attacks: Names, configs or config files; by default the config's, or the standard suite.
            ``['none']`` gives no attack rows. A model without gradients gets by default ``square``,
            ``noise`` and, with ``source``, ``transfer``.
        eps: Budgets, in grey levels of 255 or in decibels, that replace those of the attacks.
        steps: The step count of the attacks that take steps.
        seed: With an image's key, it determines the randomness of attacks and corruptions.
        save_images: Write the attacked and corrupted images under ``out/images``.
        limit: Use this many evenly spaced images.
        device: By default a GPU, if there is one.
        precision: The dtype of gradients. Scores always use float32.
        batch_size: The number of images attacked at once.
        checks: Run the checks for false robustness.
        source: The config and checkpoint of a surrogate detector, or its Ultralytics checkpoint,
            for the transfer check and the attack ``transfer``.
        score_thr: The minimum score of a counted detection.
        iou_thr: The minimum IoU of a counted match.
        launcher: ``'pytorch'`` under ``torchrun``.
        tile: The tile size in pixels, or 0 for no tiles.
        corruptions: Names, ``'all'`` or ``'basic'``. Each adds a row for each severity.
        severities: Those of the corruptions; by default 1 to 5.
        azimuth_axis: ``'vertical'``, ``'horizontal'``, or ``'random'`` to draw it for each image.
        require: Limits such as ``'recall>=0.9'``, evaluated in the result's ``requirements``.
        norm: Replaces the setting of the attacks that have it. It needs ``eps``, unless ``'linf'``.
        region: Likewise: ``'image'``, ``'ships'``, ``'background'`` or the path of a mask.
        objective: Likewise: the name of an objective.

    Returns:
        The content of results.json, whose ``inconclusive`` is true if a gradient was invalid.
        Under a launcher, all processes but the first return an empty dict.

    Raises:
        InputError: An input is invalid, or ``out`` is locked or holds results of other inputs.
    """
    if out is None:
        raise InputError('benchmark needs the output directory: pass out=...')
    if isinstance(config, Victim):
        dtype = None if precision == 'auto' else precision
        cfg = build_victim_config(
            config, checkpoint=checkpoint, device=device, precision=dtype, tile=tile
        )
    else:
        cfg, checkpoint = resolve_model_files(config, checkpoint)
    out, operating_point = Path(out), OperatingPoint(score_thr, iou_thr)
    surrogate = _parse_source(source) if source else None
    if isinstance(config, Victim) and not config.has_gradients:
        attacks = attacks or get_black_box_attacks(bool(surrogate))
    attacks = attacks or get_configured_attacks(cfg) or (['auto'] if eps else None)
    threat = ThreatOverrides(norm, region, objective)
    conditions = build_attack_conditions(
        attacks or STANDARD_SUITE, eps, steps, batch_size, threat, surrogate
    )
    conditions = add_random_placement_conditions(conditions)
    corruption_conditions = build_corruption_conditions(corruptions, severities, azimuth_axis)
    requirements = parse_requirements(require)
    executor = DistributedExecutor(launcher)
    victim_options = device or executor.device, precision, tile
    if surrogate:  # validate it before the attacks
        load_victim(surrogate.get('config'), surrogate['checkpoint'], *victim_options)
    victim = config if isinstance(config, Victim) else load_victim(cfg, checkpoint, *victim_options)
    if victim.is_classifier and not attacks:  # a chip has no detections to hide
        conditions = [condition for condition in conditions if condition.name != 'hide']
    conditions = add_non_adaptive_conditions(conditions) if victim.defence else conditions
    settings = BenchmarkConfig(
        cfg,
        checkpoint,
        out,
        data,
        conditions,
        corruption_conditions,
        not attacks,
        operating_point,
        save_images,
        checks,
        surrogate,
        requirements,
    )
    cached_keys = ResultCache.list_clean_keys(out) if limit and launcher == 'none' else ()
    images = find_images(cfg, victim, data, split, limit, cached_keys)
    sampler = create_training_sampler(cfg, victim, data if images.is_labelled else None, conditions)
    worker = Worker(victim, prepare_ground_truth(victim, images), seed, sampler)
    for condition in conditions:
        worker.get_generator(condition)  # validates the attack against the model
        if save_images and condition.attack.threat.space != 'stored':
            raise InputError(
                f"--save-images: {condition.name} has space='input', which no image file can hold"
            )
    for corruption in (condition.corruption for condition in corruption_conditions):
        corruption.validate(worker.load_scene(0))  # its row follows hours of attacks
    if executor.rank:
        with worker.pool:
            executor.run_worker_loop(worker.run_job)
        return {}
    with executor.coordinator_scope(), lock_directory(out), worker.pool:
        results = _run_benchmark(settings, worker, executor, images)
        results.save(out)
        write_report(out, StoredResults.load(out))
    return results.content
