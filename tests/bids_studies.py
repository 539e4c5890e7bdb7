"""Write small BIDS data sets in real file formats, without the package's own writer."""

import gzip
import io
import shutil

import mne
import numpy as np
import pandas as pd
import pybv
import soundfile

from mne_dnnencoder.datasets._speech import loudness_contour

AUDIO_RATE = 8000
PLANTED_LATENCY = 0.1


def write_edf(path, data, names, sfreq, unit="uV", physical_max=3276.7):
    """Write EDF, or BDF by the extension, in 1 s records. A Status channel holds integers."""
    n_bytes = 3 if ".bdf" in path.name else 2
    digital_max = 2 ** (8 * n_bytes - 1) - 1
    limits = np.array([digital_max if name == "Status" else physical_max for name in names])
    n_channels, n_records = len(names), data.shape[1] // sfreq
    fields = [("", 160), ("01.01.20", 8), ("00.00.00", 8), (256 * (n_channels + 1), 8)]
    fields += [("24BIT" if n_bytes == 3 else "", 44), (n_records, 8), (1, 8), (n_channels, 4)]
    columns = [(names, 16), ("", 80), (["Boolean" if n == "Status" else unit for n in names], 8)]
    columns += [([f"{sign * limit:.7g}" for limit in limits], 8) for sign in (-1, 1)]
    columns += [(-digital_max, 8), (digital_max, 8), ("", 80), (sfreq, 8), ("", 32)]
    fields += [(v, width) for values, width in columns for v in np.broadcast_to(values, n_channels)]
    header = b"\xffBIOSEMI" if n_bytes == 3 else b"0       "
    header += "".join(str(value).ljust(width) for value, width in fields).encode()
    counts = np.round(data[:, : n_records * sfreq] / limits[:, None] * digital_max).astype("<i4")
    records = np.ascontiguousarray(counts.reshape(n_channels, n_records, sfreq).swapaxes(0, 1))
    content = header + records.view(np.uint8).reshape(-1, 4)[:, :n_bytes].tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)


def write_archive(path, audio):
    buffer = io.BytesIO()
    np.savez(buffer, audio=audio.astype(np.float32), fs=AUDIO_RATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(buffer.getvalue(), 1))


def write_sound(root, name, seconds, n_channels=1):
    path = root / "stimuli" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(name.encode()))
    soundfile.write(path, rng.uniform(-1, 1, (round(seconds * AUDIO_RATE), n_channels)), AUDIO_RATE)


def write_recording(root, stem, events=None, seconds=40, types=("eeg", "eeg"), scale=1e-5):
    """Write noise as FIF at 64 Hz. ``events`` are the rows of events.tsv, as dicts."""
    directory = root / stem.split("_")[0] / "eeg"
    directory.mkdir(parents=True, exist_ok=True)
    info = mne.create_info([f"C{index}" for index in range(len(types))], 64.0, list(types))
    data = scale * np.random.default_rng(0).normal(size=(len(types), 64 * seconds))
    mne.io.RawArray(data, info).save(directory / f"{stem}_eeg.fif", overwrite=True)
    if events is not None:
        write_rows(directory / f"{stem}_events.tsv", events)
    return data


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(path, sep="\t", index=False, na_rep="n/a")


def copy_skeleton(source, root):
    shutil.copytree(source, root, copy_function=shutil.copyfile)
    for directory in (root, *filter(lambda path: path.is_dir(), root.rglob("*"))):
        directory.chmod(0o755)


def read_rows(path):
    return pd.read_csv(path, sep="\t", encoding="utf-8-sig")


def _write_speech(path, seconds, rng):
    """Write modulated noise, and return its envelope at 500 Hz."""
    envelope = loudness_contour(seconds, 4, rng)
    times = np.arange(seconds * AUDIO_RATE) / AUDIO_RATE
    level = np.interp(times, np.arange(len(envelope)) / 500, envelope)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, level / level.max() * rng.uniform(-1, 1, len(times)), AUDIO_RATE)
    return envelope


def _simulate_data(envelope, weights, sound_times, rng):
    """Return unit noise plus a response that peaks at `PLANTED_LATENCY`."""
    lags = np.arange(150) / 500
    kernel = np.exp(-0.5 * ((lags - PLANTED_LATENCY) / 0.015) ** 2)
    response = np.convolve(envelope - envelope.mean(), kernel)
    response = np.interp(sound_times, np.arange(len(response)) / 500, response, 0, 0)
    noise = rng.standard_normal((len(weights), len(sound_times)), np.float32)
    return noise + np.outer(weights, 0.5 * response / response.std())


def fill_ds004408(root, rng, seconds=30):
    """Write BrainVision runs that outlast their audio. Return the weight of each channel."""
    montage = mne.channels.make_standard_montage("biosemi128").get_positions()["ch_pos"]
    heights = np.array([position[2] for position in montage.values()])
    weights = (heights - heights.mean()) / heights.std()
    for run in ("01", "02"):
        envelope = _write_speech(root / "stimuli" / f"audio{run}.wav", seconds, rng)
        intervals = [("sil", 0, 1), ("THE", 1, 1.5), ("SEA", 1.5, 2), ("sp", 2, seconds)]
        (root / "stimuli" / f"audio{run}.TextGrid").write_text(
            f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n{seconds}\n<exists>\n1\n'
            f'"IntervalTier"\n"words"\n0\n{seconds}\n4\n'
            + "".join(f'{start}\n{end}\n"{word}"\n' for word, start, end in intervals)
        )
        for path in sorted(root.rglob(f"*run-{run}_channels.tsv")):
            data = _simulate_data(envelope, weights, np.arange(512 * (seconds + 7)) / 512, rng)
            pybv.write_brainvision(
                data=1e-5 * data,
                sfreq=512,
                ch_names=list(read_rows(path)["name"]),
                fname_base=path.name.replace("channels.tsv", "eeg"),
                folder_out=path.parent,
            )
    return dict(zip(montage, weights, strict=True))


def fill_ds005574(root, rng, seconds=60):
    """Write the first ``seconds`` of two listeners' EDF files, and shorten the transcripts."""
    envelope = _write_speech(root / "stimuli" / "podcast.wav", seconds, rng)
    for path in root.glob("stimuli/*/transcript.tsv"):
        n_rows = int((read_rows(path)["end"] < seconds).cummin().sum())
        path.write_text("".join(path.read_text("utf-8").splitlines(True)[: n_rows + 1]), "utf-8")
    for subject in ("02", "01"):
        stem = root / f"sub-{subject}/ieeg/sub-{subject}_task-podcast"
        names = list(read_rows(f"{stem}_channels.tsv")["name"])
        names = [name for name in names if name != "EDF Annotations"]
        weights = rng.normal(size=len(names))
        data = _simulate_data(envelope, weights, np.arange(512 * seconds) / 512, rng)
        write_edf(stem.with_name(f"{stem.name}_ieeg.edf"), 50 * data, names, 512)
    return dict(zip(names, weights, strict=True))


def fill_ds006468(root, rng, seconds=100, sfreq=100):
    """Write the first ``seconds`` of the audiobook run, whose sound drifts by 4.85e-4."""
    stem = root / "sub-03/meg/sub-03_task-audiobook1_run-01"
    rows, channels = read_rows(f"{stem}_events.tsv"), read_rows(f"{stem}_channels.tsv")
    write_rows(stem.with_name(f"{stem.name}_events.tsv"), rows[: 60 + seconds])
    envelope = _write_speech(root / "stimuli" / rows["stim_file"].iloc[-1], seconds, rng)
    known_types = {"MEGMAG": "mag", "MEGGRADPLANAR": "grad", "TRIG": "stim", "EOG": "eog"}
    types = [known_types.get(name, "misc") for name in channels["type"]]
    info = mne.create_info(list(channels["name"]), sfreq, types)
    helmet = mne.channels.read_meg_canonical_info("neuromag")
    locations = {channel["ch_name"].replace(" ", ""): channel["loc"] for channel in helmet["chs"]}
    for channel in info["chs"]:
        channel["loc"] = locations.get(channel["ch_name"], channel["loc"])
    info["dev_head_t"] = mne.transforms.Transform("meg", "head")
    scales = np.array([{"mag": 2e-13, "grad": 5e-12, "eog": 2e-5}.get(name, 0) for name in types])
    weights = rng.normal(size=len(types)) * np.isin(types, ["mag", "grad"])
    sound_times = (np.arange(sfreq * (seconds + 90)) / sfreq - 86.787) / 1.000485
    data = scales[:, None] * _simulate_data(envelope, weights, sound_times, rng)
    mne.io.RawArray(data, info).save(f"{stem}_meg.fif")
    return dict(zip(channels["name"], weights * scales, strict=True))
