"""The attacks. Each registers under its class name."""

from .advgan import AdvGAN
from .apgd import APGD
from .auto import Auto
from .cw import CW
from .dag import DAG
from .gradient import BIM, FGSM, MI, NI, PGD, SINI, TIM, GradientAttack
from .hide import HideAttack
from .mtd import MTD
from .naa import NAA
from .noise import Noise, Speckle
from .rank import RankAttack
from .rap import RAP
from .replay import Replay
from .scatterer import Scatterer
from .square import Square
from .substitute import Substitute
from .transfer import Transfer

__all__ = [
    'APGD',
    'BIM',
    'CW',
    'DAG',
    'FGSM',
    'MI',
    'MTD',
    'NAA',
    'NI',
    'PGD',
    'RAP',
    'SINI',
    'TIM',
    'AdvGAN',
    'Auto',
    'GradientAttack',
    'HideAttack',
    'Noise',
    'RankAttack',
    'Replay',
    'Scatterer',
    'Speckle',
    'Square',
    'Substitute',
    'Transfer',
]
