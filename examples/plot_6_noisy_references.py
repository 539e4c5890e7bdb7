"""
Decode attention with noisy references
======================================

How well can attention be decoded, how quickly, and how dirty may the speech be? This
follows :cite:t:`aroudi`, on simulated EEG.
"""

# %%
import mne

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
trials, _ = dnn.datasets.simulate_trials(n_trials=8, sfreq=64, snr=-25, rng=0)
decoder = dnn.AttentionDecoder(rng=0)

# %%
# One call covers all windows, noises and SNRs, and fits each fold once.
table = dnn.evaluate_attention(
    decoder,
    trials,
    windows=[1, 2, 5, 10, 20, 30],
    noises=["white", "speech-shaped", "babble"],
    snrs=range(-30, 31, 10),
)
figure = dnn.viz.plot_accuracy_by_snr(table, window=10)
dnn.snr_threshold(table.query("window == 10"), level=0.75)

# %%
# Shorter windows decide sooner, but worse. The minimal expected switch duration weighs
# the two for a hearing aid.
figure = dnn.viz.plot_accuracy_by_window(table)
clean = dnn.summarize_attention(table.query("reference == 'clean'"))
dnn.mesd(clean["window"], clean["accuracy"])

# %%
# Your own references can stand beside the clean ones. This simulated separator leaks the
# other talker, is 40 ms late, and does not say who is who.
outputs = []
for streams in trials.stimuli[:8]:
    a, b = (stimulus.read(-640, 959_360)[0] for stimulus in streams.values())
    outputs.append([dnn.Stimulus(x, sfreq=16_000, kind="audio") for x in (b + a / 2, a + b / 2)])
own = dnn.evaluate_attention(decoder, trials[:8], windows=[10], references={"separator": outputs})
dnn.summarize_attention(own, by="reference")

# %%
# Patterns, unlike filters, show where and when the EEG follows the speech.
figure = dnn.viz.plot_patterns(decoder.fit(trials))
