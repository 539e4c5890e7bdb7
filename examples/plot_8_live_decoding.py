"""
Decode attention live, as a hearing aid would
=============================================

A hearing aid must decide quickly, from the past alone, and follow when attention switches.
This tutorial compares two decoders on simulated EEG, and then runs one of them live.
"""

# %%
import mne
import numpy as np
import pandas as pd

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
trials, _ = dnn.datasets.simulate_trials(
    n_listeners=1,
    n_trials=8,
    duration=120,
    n_channels=16,
    sfreq=64,
    snr=-20,
    early_response=1.5,  # both talkers evoke it, so it says nothing of attention
    switch_interval=60,
    kind="feature",
    rng=0,
)
trials.attention[-1]

# %%
# Choose a decoder
# ----------------
# Tables of several decoders can be joined. The minimal expected switch duration says how
# soon each could steer a hearing aid.
table = pd.concat(
    dnn.evaluate_attention(name, trials, windows=[1, 2, 5, 10]).assign(decoder=name)
    for name in ("least-squares", "cca")
)
figure = dnn.viz.plot_accuracy_by_window(table)
for name, own in dnn.summarize_attention(table).groupby("decoder"):
    print(f"{name}: {dnn.mesd(own['window'], own['accuracy']).seconds:.1f} s")

# %%
# Push chunks
# -----------
# Train on earlier trials, and replay the last one in chunks of 1/8 s. With waveforms in
# place of envelopes, give ``audio_sfreq``. Timestamps keep EEG and speech aligned, although
# one chunk in 50 is lost here. :doc:`/decoding` has the loop for an amplifier.
decoder = dnn.CCADecoder().fit(trials[:6])
live = decoder.stream(trials.info, talkers=["A", "B"])
eeg, talkers = trials[7].get_data()[0], trials[7].get_features()[0]
times = np.arange(eeg.shape[1]) / trials.sfreq
for start in range(0, eeg.shape[1], 8):
    chunk = slice(start, start + 8)
    received = slice(0) if start % 400 == 200 else chunk
    probabilities = live.push(
        eeg[:, received],
        {name: envelope[:, chunk] for name, envelope in talkers.items()},
        eeg_times=times[received],
        audio_times=times[chunk],
    )
    if chunk.stop % (20 * 64) == 0:
        print(live)

# %%
# Score the switches
# ------------------
# :func:`~mne_dnnencoder.track_attention` does that replay for whole studies.
track = dnn.track_attention(decoder, trials[6:])
figure = dnn.viz.plot_tracking(track, trial=1)
track.summary

# %%
# A sliding window of 5 s follows a switch sooner, but switches falsely far more often.
dnn.track_attention(decoder, trials[6:], window=5).summary

# %%
# Do without labels
# -----------------
# A user cannot say whom they attend to all day. This decoder finds that out by itself, and
# its streams go on learning.
unsupervised = dnn.UnsupervisedDecoder(dnn.CCADecoder(), segment=20).fit(trials[:6])
dnn.track_attention(unsupervised, trials[6:])
