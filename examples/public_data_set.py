"""
Analyse a public data set
=========================

Real EEG to two audio books, from :cite:t:`holtze2021`. This page shows results only
where it was built with the data present. Fetch them first, at 325 MB a listener::

    mne-dnnencoder fetch ds003516 --subjects 001 003
"""

# %%
# In a script, ``dnn.datasets.fetch("ds003516", subjects=[...])`` fetches and gives the
# same folder. The set is recognised, so it needs no options.
import mne_dnnencoder as dnn

trials = dnn.read_trials(dnn.datasets.data_path("ds003516"))
trials.to_data_frame()

# %%
# Keep the listeners whom the authors kept.
trials = dnn.preprocess(trials["incl == 'incl'"], sfreq=100)
cv = dnn.cross_validate_encoder(dnn.EncoderDNN(rng=0), trials)
figure = dnn.viz.plot_scores(cv)
figure = dnn.viz.plot_click(dnn.click_response(cv), channel="E01")

# %%
table = dnn.evaluate_attention(dnn.AttentionDecoder(), trials, windows=[5, 10, 30, 60])
figure = dnn.viz.plot_accuracy_by_window(table)
