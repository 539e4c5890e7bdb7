"""Derive the shipped registries from the data sets' manifests.

Run: python tests/registries.py FOLDER_WITH_THE_MANIFESTS
"""

import sys
from pathlib import Path

import pandas as pd

_TOP = r"README|CHANGES|dataset_description\.json|participants\.(tsv|json)"
NEEDED = {
    "ds003516": r"sub-.*|stimuli/sig[12]_[1-5]\.mat",
    "ds004015": r"sub-.*|stimuli/Mirkovic2016_[12]_[1-5]\.mat",
    "ds006434": r"sub-dichotic.*(exp2DichoticCortex.*|scans\.tsv)"
    r"|stimuli/exp2Dichotic/wrinkle_alchemyst0[0-2]\d\.wav",
}


def manifest(folder, name):
    return pd.read_csv(folder / name / "manifest.tsv", sep="\t", index_col="path")


def needed(folder, name):
    table = manifest(folder, name)
    return table[table.index.str.fullmatch(f"{_TOP}|{NEEDED[name]}")]


if __name__ == "__main__":
    target = Path(__file__).parents[1] / "mne_dnnencoder" / "datasets" / "registries"
    for name in NEEDED:
        rows = needed(Path(sys.argv[1]), name)
        rows["hash"] = rows["algorithm"] + ":" + rows["hash"]
        rows[["size", "hash", "s3_version_id"]].to_csv(
            target / f"{name}.tsv", sep="\t", header=False
        )
