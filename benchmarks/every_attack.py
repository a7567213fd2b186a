# Our attacks at their defaults, for: benchmark CONFIG CHECKPOINT --attack THIS_FILE --eps ...
attacks = [
    *['noise', 'speckle', 'fgsm', 'bim', 'pgd', 'mi', 'ni', 'sini', 'tim', 'advgan', 'naa'],
    *['rap', 'cw', 'dag', 'square', 'substitute', 'apgd', 'mtd', 'rank', 'auto'],
]
