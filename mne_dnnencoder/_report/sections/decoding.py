"""Attention decoders, and how well they did."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ... import viz
from ..._decoding.base import BaseDecoder
from ..._evaluation.tracking import AttentionTrack
from ..._messages import counted
from ..._stats.accuracy import mesd, snr_threshold, summarize_attention
from ..._stats.mean_score import MIN_RANDOM_LISTENERS, MeanEstimate, estimate_mean
from ..._stats.multiplicity import combine_simes
from ..decoder_text import describe_decoder
from ..findings import Hypothesis, Verdict
from ..score_text import SIMES_METHOD, format_estimate, format_listener_count
from ..section import Context, Section, is_dict_of, is_table
from ..words import listed

_DECISION_COLUMNS = ("window", "reference", "snr", "correct")
_RECONSTRUCTION_COLUMNS = ("subject", "r", "p", "null_sd")
_N_BLOCKS = 10  # of stimulus or time, over which accuracies are compared
_MIN_LOG_P = -4.0
_ORDER_OF_NOISES = (
    " Aroudi et al. found white noise more harmful than speech-shaped noise, and the order here "
    "can be the reverse. At one SNR, white noise spreads its power over all frequencies, so its "
    "envelope hardly fluctuates at the slow rates that are decoded, while that of speech-shaped "
    "noise does. The order thus depends on the audio's bandwidth and on how the envelope is taken."
)


type Verdicts = Mapping[Hashable, Verdict]


def list_hypotheses(result: Any, context: Context) -> list[Hypothesis]:
    """Return each decoder's test against chance, and against the first decoder."""
    if isinstance(result, AttentionTrack) or is_dict_of(result, AttentionTrack):
        return [
            Hypothesis(
                name,
                "attention",
                "Live accuracy above 50 %" + f" with the {name} decoder" * bool(name),
                _estimate_live_gain(track).p_positive,
                implies_tracking=True,
            )
            for name, track in (result if isinstance(result, dict) else {"": result}).items()
        ]
    if is_table(result, *_DECISION_COLUMNS):
        decisions = _select_tested_decisions(result)
        against_chance = [
            Hypothesis(
                ("accuracy", suffix),
                "attention",
                f"Accuracy above chance{suffix}",
                _compute_chance_p(rows),
                is_primary=True,
                implies_tracking=True,
            )
            for suffix, rows in _by_decoder(decisions)
        ]
        return against_chance + [
            Hypothesis(
                ("difference", name),
                "model comparison",
                f"Accuracy of the {name} decoder differs from that of {first}",
                estimate.p_two_sided,
            )
            for (name, first), estimate in _estimate_differences(decisions).items()
        ]
    if is_table(result, *_RECONSTRUCTION_COLUMNS):
        description = "Reconstruction above that of shifted speech in any listener"
        return [
            Hypothesis(suffix, "tracking", description + suffix, combine_simes(rows["p"]))
            for suffix, rows in _by_decoder(result)
        ]
    return []


def describe(result: Any, context: Context) -> Section | None:
    """Describe fitted decoders, alone or by name, or any result of evaluating them."""
    verdicts = context.get_verdicts(result)
    if isinstance(result, BaseDecoder):
        return _decoders({"": result}, context)
    if is_dict_of(result, BaseDecoder):
        return _decoders(result, context)
    if isinstance(result, AttentionTrack):
        return _tracks({"": result}, verdicts)
    if is_dict_of(result, AttentionTrack):
        return _tracks(result, verdicts)
    if is_table(result, *_DECISION_COLUMNS):
        return _decisions(result, verdicts)
    if is_table(result, *_RECONSTRUCTION_COLUMNS):
        return _reconstruction(result, verdicts)
    if is_table(result, "subject", "n_channels", "channels"):
        return _channels(result)
    if is_table(result, "subject", "lag", "accuracy"):
        section = Section("Decoder", tables={"lags": result})
        caption = "The accuracy of decoders that see the EEG at one lag only."
        section.figure("Accuracy by single lag", caption, viz.plot_accuracy_by_lag, result)
        return section
    return None


def plotted_window(table: pd.DataFrame) -> float:
    """Choose the longest window that gives enough decisions for a smooth curve."""
    counts = table[table["reference"] == "clean"].groupby("window").size()
    return float(max(counts.index[counts >= 250], default=counts.index.min()))


def _decoders(decoders: dict[str, Any], context: Context) -> Section:
    """Describe decoders. The first one's files have no name of their own."""
    section = Section("Decoder")
    for index, (name, decoder) in enumerate(decoders.items()):
        decoder, label = decoder.as_fitted(), re.sub("[^A-Za-z0-9]", "", str(name)) * bool(index)
        section.files[f"desc-{label}_decoder.npz" if label else "decoder.npz"] = decoder
        section.methods += describe_decoder(decoder, context.trials)
        if (patterns := getattr(decoder, "patterns_", None)) is not None:
            patterns = patterns if isinstance(patterns, list) else [patterns]
            section.files[f"desc-{label}patterns_ave.fif"] = patterns
            title = "Patterns" + f", {name}" * (len(decoders) > 1)
            caption = "The EEG that goes with one SD of the attended speech, as it is decoded."
            section.figure(title, caption, viz.plot_patterns, decoder)
    return section


def _select_tested_decisions(table: pd.DataFrame) -> pd.DataFrame:
    """Return the decisions with clean references at the one window length that is tested."""
    window = plotted_window(_by_decoder(table)[0][1])
    return table[(table["reference"] == "clean") & (table["window"] == window)]


def _compute_chance_p(decisions: pd.DataFrame) -> float:
    """Return the smallest level at which the accuracy exceeds its chance threshold."""

    def exceeds_threshold(log_p: float) -> bool:
        summary = summarize_attention(decisions, confidence=1 - 10**log_p).iloc[0]
        return bool(summary["accuracy"] > summary["chance_threshold"])

    low, high = _MIN_LOG_P, np.log10(0.5)
    if exceeds_threshold(low):
        return 10**low
    if not exceeds_threshold(high):
        return 1.0
    for _ in range(10):  # bisection, to within 1 % of p
        middle = (low + high) / 2
        low, high = (low, middle) if exceeds_threshold(middle) else (middle, high)
    return float(10**high)


def _tabulate_blocks(rows: pd.DataFrame, position: pd.Series) -> pd.DataFrame:
    """Return accuracy in % by listener (rows) and by block of consecutive ``position`` values."""
    ranks = position.rank(method="dense") - 1
    blocks = (_N_BLOCKS * ranks // (ranks.max() + 1)).to_numpy()
    correct = 100 * rows["correct"].astype(float)
    return correct.groupby([rows["subject"].to_numpy(), blocks]).mean().unstack()


def _estimate_differences(decisions: pd.DataFrame) -> dict[tuple[str, str], MeanEstimate]:
    """Estimate each decoder's accuracy less the first one's, in percentage points."""
    if "decoder" not in decisions:
        return {}
    tables, means = {}, {}
    for name, rows in decisions.groupby("decoder", sort=False):
        position = rows["stimulus"] if "stimulus" in rows else rows.groupby("subject").cumcount()
        tables[name] = _tabulate_blocks(rows, position)
        means[name] = 100 * rows.groupby("subject")["correct"].mean().astype(float)
    first, *others = tables
    return {
        (name, first): estimate_mean(tables[name] - tables[first])._replace(
            mean=(means[name] - means[first]).mean()
        )
        for name in others
    }


def _estimate_live_gain(track: AttentionTrack) -> MeanEstimate:
    """Estimate the percentage of time right, less 50: the highest chance level of any trial."""
    rows = track.probabilities
    steps = rows.groupby("subject")["time"]
    position = _N_BLOCKS * steps.cumcount() // steps.transform("size")
    estimate = estimate_mean(_tabulate_blocks(rows, position))
    return estimate._replace(mean=100 * track.accuracy - 50)


def _by_decoder(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Give each decoder's rows, with words that name it if there are several."""
    if "decoder" not in table:
        return [("", table)]
    return [
        (f" with the {name} decoder", own) for name, own in table.groupby("decoder", sort=False)
    ]


def _decisions(table: pd.DataFrame, verdicts: Verdicts) -> Section:
    summary, window = summarize_attention(table), plotted_window(_by_decoder(table)[0][1])
    section = Section("Decoder", tables={"decisions": table, "accuracy": summary})
    clean = summary[summary["reference"] == "clean"].drop(columns=["reference", "snr"])
    for whose, own in _by_decoder(clean[clean["window"] == window]):
        row, verdict = own.iloc[0], verdicts["accuracy", whose]
        accuracy = (
            f"{100 * row['accuracy']:.1f} % of the windows of {window:g} s (95 % CI "
            f"{100 * row['ci_low']:.1f} to {100 * row['ci_high']:.1f} %)"
        )
        chance = f"above the chance level of {100 * row['chance']:.1f} % ({verdict.p_text})"
        section.findings.append(
            f"The attended talker was found{whose} in {accuracy}, significantly {chance}."
            if verdict.is_significant
            else f"These data cannot tell whether attention can be decoded{whose}: decisions were "
            f"correct in {accuracy}, not significantly {chance}."
        )
    decisions = table[table["reference"] == "clean"]
    if "level" in decisions and abs(level := decisions["level"].mean()) > 1:
        section.cautions.append(
            f"The attended talker was {abs(level):.1f} dB {'louder' if level > 0 else 'quieter'} "
            "than the others, which a decoder can use without any attention. The chance threshold "
            "allows for that."
        )
    splits = listed(sorted(set(table.get("split", ["trial"]))), "or")
    section.methods.append(
        f"Attention was decided in windows of {listed(f'{w:g}' for w in clean['window'].unique())} "
        f"s, cross-validated by {splits}. Intervals and chance thresholds allow for the "
        "dependence among a listener's decisions, and among decisions on the same speech. "
        f"Accuracy was tested one-sided against chance in the windows of {window:g} s."
    )
    caption = "The mean over listeners, with its 95 % interval."
    section.figure("Accuracy by window", caption, viz.plot_accuracy_by_window, table)
    section.table("Accuracy", clean, "With clean references.", "cleanaccuracy")
    _compare(section, decisions[decisions["window"] == window], window, verdicts)
    if any(verdict.is_significant for verdict in verdicts.values()):
        _switch_durations(section, decisions)
    if len(noisy := table[np.isfinite(table["snr"])]):
        noises = noisy["reference"].unique()
        section.methods.append(
            f"Following Aroudi et al., {listed(noises)} noise was added to the references' "
            f"waveforms at {noisy['snr'].min():g} to {noisy['snr'].max():g} dB SNR."
        )
        caption += _ORDER_OF_NOISES * ({"white", "speech-shaped"} <= set(noises))
        section.figure("Accuracy by SNR", caption, viz.plot_accuracy_by_snr, table, window=window)
        section.tables["thresholds"] = thresholds = snr_threshold(table)
        words = {np.inf: "below at every SNR", -np.inf: "never below"}
        thresholds = thresholds.assign(snr=[words.get(snr, snr) for snr in thresholds["snr"]])
        section.table(
            "SNR thresholds", thresholds, "The SNR in dB below which accuracy is under 88 %."
        )
    return section


def _compare(section: Section, decisions: pd.DataFrame, window: float, verdicts: Verdicts) -> None:
    """Say how much each decoder gains on the first, listener by listener."""
    if "decoder" not in decisions:
        return
    shares = 100 * decisions.pivot_table("correct", "subject", "decoder", sort=False).astype(float)
    for (name, first), estimate in _estimate_differences(decisions).items():
        verdict = verdicts["difference", name]
        section.findings.append(
            f"In those windows, the {name} decoder's accuracy less that of {first} was "
            f"{format_estimate(estimate, 1, ' points')}, which is "
            f"{'' if verdict.is_significant else 'not '}significant ({verdict.p_text})."
        )
        section.methods.append(_describe_blocks(estimate, "differences between decoders"))
    caption = f"Accuracy in % in windows of {window:g} s."
    section.table("Decoders by listener", shares.reset_index(), caption, "decoders")


def _describe_blocks(estimate: MeanEstimate, measure: str) -> str:
    blocks = f"up to {_N_BLOCKS} blocks of the data"
    units = {"listeners and stimulus": f"listeners and {blocks}", "stimulus": blocks}
    unit = units.get(estimate.unit, "listeners")
    return f"Intervals and two-sided tests of {measure} used Student's t over {unit}."


def _switch_durations(section: Section, clean: pd.DataFrame) -> None:
    by = ["decoder"] * ("decoder" in clean) + ["subject"]
    rows = [
        dict(zip(by, key, strict=True)) | vars(mesd(own["window"], own["accuracy"]))
        for key, own in summarize_attention(clean, by=by).groupby(by, sort=False)
        if own["accuracy"].max() > 0.501 and np.max(clean.get("n_talkers", 2)) == 2
    ]
    if rows:
        section.methods.append(
            "Accuracies were summarised by the minimal expected switch duration (Geirnaert et "
            "al., 2020)."
        )
    caption = "For listeners above 50 %."
    section.table("Minimal expected switch duration", pd.DataFrame(rows), caption, "mesd")


def _tracks(tracks: dict[str, AttentionTrack], verdicts: Verdicts) -> Section:
    def joined(part: str) -> pd.DataFrame:
        table = pd.concat(
            {name: getattr(one, part) for name, one in tracks.items()}, names=["decoder"]
        )
        return table.reset_index("decoder", drop=len(tracks) == 1).reset_index(drop=True)

    section = Section("Decoder", tables={"switches": joined("switches")})
    section.methods.append(
        "Attention was followed over time from past samples alone. A switch counted as "
        "followed when the decoder first named the new talker."
    )
    for name, track in tracks.items():
        delays, whose = track.switches["delay"], f" {name}" * (len(tracks) > 1)
        gain, verdict = _estimate_live_gain(track), verdicts[name]
        accuracy = format_estimate(gain._replace(mean=100 * track.accuracy), 1, " % of the time")
        sentence = (
            f"Running live, the{whose} decoder was right for {accuracy}, "
            f"{'' if verdict.is_significant else 'not '}significantly more than 50 % "
            f"({verdict.p_text})."
        )
        if verdict.is_significant and len(delays):
            sentence += (
                f" It followed {delays.count()} of {counted(len(delays), 'change')} of talker"
            )
            sentence += f", after a median {delays.median():.1f} s." if delays.count() else "."
        section.findings.append(sentence)
        section.methods.append(_describe_blocks(gain, "live accuracy"))
        trial = int(next(iter(track.switches["trial"]), 0))
        caption = f"Trial {trial}, as an example."
        section.figure(f"Tracking{whose}", caption, viz.plot_tracking, track, trial)
    caption = "The share of time right, and delays in seconds."
    section.table("Tracking by listener", joined("summary"), caption, "livedecoding")
    return section


def _estimate_reconstruction(rows: pd.DataFrame) -> MeanEstimate:
    if len(rows) >= MIN_RANDOM_LISTENERS:
        return estimate_mean(rows[["r"]])
    # The mean SD is an upper bound for correlated listeners; n_nulls >= 5 gives at least 4 df.
    return MeanEstimate(rows["r"].mean(), rows["null_sd"].mean(), 4, "stimulus")


def _reconstruction(table: pd.DataFrame, verdicts: Verdicts) -> Section:
    section = Section("Decoder")
    for suffix, rows in _by_decoder(table):
        verdict, correlation = verdicts[suffix], format_estimate(_estimate_reconstruction(rows))
        section.findings.append(
            f"The speech that was reconstructed from the EEG{suffix} correlated with the true "
            f"speech at {correlation}, {'' if verdict.is_significant else 'not '}significantly "
            f"more than for shifted speech ({verdict.p_text})."
            + format_listener_count(rows["p"])
            * verdict.is_significant
        )
    section.methods.append(
        "A listener's reconstruction accuracy was tested, one-sided, against that of the same "
        "cross-validation on speech that was circularly shifted within its trials."
    )
    n_listeners = table["subject"].nunique()
    source = "listeners" if n_listeners >= MIN_RANDOM_LISTENERS else "those shifts"
    section.methods.append(f"The interval of its mean came from the variance over {source}.")
    section.methods += [SIMES_METHOD] * (n_listeners > 1)
    section.table("Reconstruction", table, "p is not corrected over listeners.", "reconstruction")
    return section


def _channels(table: pd.DataFrame) -> Section:
    section = Section("Decoder")
    section.methods.append(
        "Channels were chosen within each fold's training data, by dropping in turn the one "
        "that a least-squares reconstruction missed least."
    )
    shown = table.assign(channels=table["channels"].map(" ".join))
    section.table("Fewer channels", shown, "Held-out results, and the best channels.", "channels")
    return section
