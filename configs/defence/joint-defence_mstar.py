# Set the classifier to defend with: --cfg-options model.config=... model.checkpoint=...
_base_ = './joint-defence_ssdd.py'

model = dict(denoised_share=1, guidance=30)
train_dataloader = dict(
    batch_size=24,
    dataset=dict(
        dataset=dict(type='MSTARDataset', data_root='data/mstar', split='train'),
        images=[1500, 800, 800, 300, 300],
    ),
)
