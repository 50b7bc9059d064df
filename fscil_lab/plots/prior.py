"""MoTiC's Eqs 5-7 as pictures: the error of a few-shot mean, with and without a prior."""

from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, ScalarFormatter

from fscil_lab.analysis.prior import MOST_SHOTS, Errors, PrototypeErrors, posterior, simulate
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.plots.view import View

SHOWN_TRIALS = 150


class ErrorCurves:
    """Measured errors as dots, and their formulas as lines."""

    def __init__(self, ax: Axes, how: str, limits: tuple[float, float]) -> None:
        looks = {
            "mle": ("mean of the shots", style.BLUE, "o"),
            "bayes": ("with the prior", style.RED, "s"),
        }
        formulas = {"mle": "σ²/K (Eq. 5)", "bayes": "a²σ²/K + (1−a)²δ² (Eq. 7 if δ = ρ)"}
        self.lines = {}
        for key, (label, colour, marker) in looks.items():
            (self.lines[key],) = ax.plot(
                [], ls="", marker=marker, color=colour, label=f"{label}, {how}"
            )
            (self.lines[f"{key}_formula"],) = ax.plot([], color=colour, lw=1, label=formulas[key])
        self.cursor, self.title = ax.axvline(1, color=style.GREY, lw=0.8, ls=":"), ax.set_title(" ")
        ax.set(xlabel="shots K", ylabel="squared error per coordinate", yscale="log", ylim=limits)
        ax.set(xlim=(0.5, MOST_SHOTS + 0.5), xticks=[1, 5, 10, 15, 20])
        ax.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        ax.xaxis.set_major_formatter(ScalarFormatter())
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        self.moving = [*self.lines.values(), self.cursor, self.title]

    def show(self, errors: Errors, shots: int) -> None:
        for key, line in self.lines.items():
            line.set_data(errors.shots, getattr(errors, key))
        self.cursor.set_xdata([shots, shots])
        change = 100 * (errors.bayes[shots - 1] / errors.mle[shots - 1] - 1)
        effect = f"{'raises' if change > 0 else 'lowers'} the error by {abs(change):.0f}%"
        self.title.set_text(f"At K = {shots} the prior {effect}")


class PriorView(View):
    @styled
    def __init__(self) -> None:
        self.figure = Sheet(10.5, 3.8)
        plane, curves = self.figure.subplots(1, 2, width_ratios=[1, 1.25])
        dots = {"ls": "", "ms": 3, "mew": 0, "alpha": 0.5}
        self.mle, self.bayes = (
            plane.plot([], marker=m, color=c, **dots)[0]
            for m, c in (("o", style.BLUE), ("s", style.RED))
        )
        (truth,) = plane.plot(0, 0, "*", ms=13, color="white", mec="black", label="true mean")
        (self.prior,) = plane.plot(
            [], "D", ms=7, color=style.ORANGE, mec="black", label="similar old class"
        )
        plane.set(
            xlim=(-2.5, 2.5),
            ylim=(-2.5, 2.5),
            aspect="equal",
            xlabel="feature 1",
            ylabel="feature 2",
        )
        plane.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, columnspacing=0.5)
        self.title, self.curves = plane.set_title(" "), ErrorCurves(curves, "simulated", (1e-3, 10))
        self.figure.caption("Simulated: a 2-D Gaussian class, 2,000 draws of its shots, seed 0.")
        self.moving = [self.mle, self.bayes, truth, self.prior, self.title, *self.curves.moving]

    def show(self, shots: int, noise: float, prior: float, distance: float) -> Sheet:
        errors, mle, bayes = simulate(noise, prior, distance)
        self.mle.set_data(*mle[shots - 1, :SHOWN_TRIALS].T)
        self.bayes.set_data(*bayes[shots - 1, :SHOWN_TRIALS].T)
        self.prior.set_data([distance], [distance])
        self.title.set_text(
            f"{SHOWN_TRIALS} estimates each; a = {posterior(shots, noise, prior)[0]:.2f}"
        )
        self.curves.show(errors, shots)
        self.figure.about |= {
            "seed": 0,
            "K": shots,
            "sigma": noise,
            "rho": prior,
            "delta": distance,
        }
        return self.figure


def prior_figure(
    shots: int = 5, noise: float = 1.5, prior: float = 0.6, distance: float = 0.6
) -> Sheet:
    """How a prior improves a few-shot prototype, on a simulated class (MoTiC's Fig. 1).

    Args:
        shots: K.
        noise: σ, the spread of the class's features.
        prior: ρ, the width of the prior.
        distance: how far the prior's mean is from the true one.
    """
    return PriorView().show(shots, noise, prior, distance)


class RealPriorView(View):
    @styled
    def __init__(self, errors: PrototypeErrors) -> None:
        self.errors, self.figure, benchmark = errors, Sheet(8, 3.7), errors.features.benchmark
        plain = errors.at(errors.base_distance)
        limits = (
            plain.mle_formula.min() / 2,
            plain.mle.max() * 2,
        )
        self.curves = ErrorCurves(self.figure.subplots(), "measured", limits)
        history = errors.features.encoder.history
        self.figure.caption(
            f"Measured here on the new classes of {benchmark.title} ({history.name}, "
            f"{history.scale}), {errors.draws} draws. σ = {errors.noise:.3f} and "
            f"δ = {errors.base_distance:.3f} come from the base classes."
        )
        self.moving = self.curves.moving

    def show(self, shots: int, width: float) -> Sheet:
        """`width` is ρ as a multiple of δ."""
        self.curves.show(self.errors.at(width * self.errors.base_distance), shots)
        return self.figure
