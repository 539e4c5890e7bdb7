import numpy as np
import pytest
import soundfile

import mne_dnnencoder as dnn


def write_flac_without_length(path, samples):
    """Clear STREAMINFO's sample count and MD5 sum, as an encoder that writes to a pipe does."""
    soundfile.write(path, samples, 16000)
    content = bytearray(path.read_bytes())
    content[21] &= 0xF0
    content[22:42] = bytes(20)
    path.write_bytes(content)


@pytest.mark.parametrize("n_samples", [100, 8192, 50001])
def test_stimulus_measures_flac_without_length(tmp_path, n_samples):
    samples = np.random.default_rng(0).integers(-9000, 9000, n_samples).astype("int16")
    write_flac_without_length(tmp_path / "story.flac", samples)
    stimulus = dnn.Stimulus(tmp_path / "story.flac")
    assert stimulus.end == n_samples / 16000
    expected = np.pad(samples / 2**15, (0, 20))
    for start in (0, n_samples // 2, n_samples - 1, n_samples):
        np.testing.assert_array_equal(stimulus.read(start, n_samples + 20)[0], expected[start:])


def test_stimulus_names_truncated_flac(tmp_path):
    path = tmp_path / "story.flac"
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, 50000), 16000)
    path.write_bytes(path.read_bytes()[:40000])
    with pytest.raises(ValueError, match=r"'story.flac' is cut off"):
        dnn.Stimulus(path).read(0, 50000)
