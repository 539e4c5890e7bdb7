"""What a run does, by protocol."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._encoding.dnn import EncoderDNN

# What each protocol sets, unless the user does.
PROTOCOLS: dict[str, dict[str, Any]] = {
    "quick": {"solver": "auto", "repeats": 1, "nulls": 19, "snrs": range(-30, 31, 10)},
    "paper": {
        "solver": "nadam",
        "repeats": 10,
        "nulls": 0,
        "ladder": False,
        "snrs": range(-30, 31, 5),
    },
}
_OF_RIDGE = ("tmin", "tmax", "folds")
_OF_NETWORK = (*_OF_RIDGE, "architecture", "solver")
_OPTIONS_OF = {
    "encoder": (*_OF_NETWORK, "repeats", "nulls", "ladder", "tracking"),
    "decoder": ("decoder", "level_exponent", "windows", "noises", "snrs"),
}
_OF_GROUPS_TOO = {"ridge": (*_OF_RIDGE, "decoder"), "network": (*_OF_NETWORK, "decoder")}
_PREPROCESSING = (
    *("line_freq", "artefacts", "ocular", "kurtosis"),
    *("reference", "l_freq", "h_freq", "sfreq"),
)


@dataclass(frozen=True)
class Settings:
    """All choices of a run, as they are saved with its results."""

    protocol: str
    solver: str
    repeats: int
    nulls: int
    snrs: list[float]
    ladder: bool = True
    folds: int | None = None
    feature: str | list[str] = "envelope"
    tracking: bool = False
    architecture: str = "dense"
    tmin: float = 0.0
    tmax: float = 0.596
    sfreq: float = 250.0
    l_freq: float | None = 1.0
    h_freq: float | None = None
    line_freq: float | str | None = "auto"
    artefacts: float | str | None = "auto"
    ocular: str | None = "auto"
    kurtosis: float | None = 5.0
    reference: str | list[str] | None = "average"
    hold_out: list[str] | None = None
    decoder: list[str] | None = None
    level_exponent: float | None = None
    windows: list[float] | None = None
    noises: list[str] | None = None
    between: list[str] | None = None
    within: list[str] | None = None
    covariates: list[str] | None = None
    group_encoder: str = "ridge"
    peak_channels: list[str] | None = None
    correct_timing: bool = False
    subject_delays: Sequence[tuple[str, float]] = ()
    on_misalignment: str = "raise"
    audio_channel: str | None = None
    only: str | None = None
    seed: int = 0
    reading: dict[str, Any] = field(default_factory=dict)
    chosen: tuple[str, ...] = ()  # the options that the user gave

    @classmethod
    def of(cls, protocol: str = "quick", **chosen: Any) -> Settings:
        """Fill in what the user left to the protocol."""
        values = PROTOCOLS[protocol] | chosen
        if isinstance(feature := values.get("feature"), list) and len(feature) == 1:
            values["feature"] = feature[0]
        if values.get("ocular") == "none":
            values["ocular"] = None
        values["snrs"] = list(values["snrs"])
        settings = cls(protocol, **values, chosen=tuple(chosen))
        if not settings.has_design:
            if settings.only == "groups":
                raise ValueError("--only groups needs --between, --within or --covariates.")
            settings.refuse(
                ["group_encoder", "peak_channels"], "without --between, --within or --covariates"
            )
        shared = _OF_GROUPS_TOO[settings.group_encoder] if settings.has_design else ()
        for part, own in _OPTIONS_OF.items():
            if not settings.runs(part):
                names = [name for name in own if name not in shared]
                settings.refuse(names, f"with --only {settings.only}. Leave one of them out")
        if "unsupervised" not in (settings.decoder or []):
            settings.refuse(["level_exponent"], "without --decoder unsupervised")
        if settings.noises == []:
            settings.refuse(["snrs"], "without noises. Name some after --noises")
        if not settings.correct_timing:
            settings.refuse(
                ["audio_channel"],
                "without --correct-timing. Add that, or only measure with the verb check",
            )
        return settings

    def refuse(self, names: Iterable[str], why: str) -> None:
        """Refuse any of these options that the user gave, as it would have no effect."""
        for name in names:
            switched_off = name in ("noises", "nulls", "ladder") and not getattr(self, name)
            if name in self.chosen and not switched_off:
                raise ValueError(f"--{name.replace('_', '-')} has no effect {why}.")

    @property
    def has_design(self) -> bool:
        """Whether groups or conditions are compared."""
        return bool(self.between or self.within or self.covariates)

    def runs(self, part: str) -> bool:
        """Tell whether ``--only`` lets a part of the analysis run."""
        return self.only in (None, part)

    def preprocessing(self) -> dict[str, Any]:
        """Give the options of `preprocess`."""
        method = "paper" if self.as_paper else "robust"
        return {"method": method} | {name: getattr(self, name) for name in _PREPROCESSING}

    @property
    def as_paper(self) -> bool:
        """Whether the published variants are used."""
        return self.protocol == "paper"

    def encoder(self) -> EncoderDNN:
        """Make the encoder."""
        return EncoderDNN(
            feature=self.feature,
            tmin=self.tmin,
            tmax=self.tmax,
            architecture=self.architecture,
            solver=self.solver,
            scaling="block" if self.as_paper else "listener",
            hold_out=self.hold_out,
            rng=self.seed,
        )
