# lazy_loader reads the exports from here, and so do editors and type checkers.
from . import analysis, papers, plots, widgets
from .classifier import Classifier, choose
from .datasets.benchmark import Benchmark
from .datasets.protocol import Protocol
from .datasets.registry import available, benchmark
from .encoders import Encoder
from .errors import FscilError
from .evaluation.result import Result
from .features.base_classes import BaseClasses
from .features.features import Features
from .features.file import FeatureFile
from .features.recordings import Recording, recording
from .heads import LDA, NCM, TEEN, Bayes, FeCAM, Head, RanPAC
from .lessons import check, demo_photos, lesson, output
from .methods import (
    CEC,
    CLOSER,
    FACT,
    NCFSCIL,
    PASS,
    SAVC,
    SPPR,
    SSFE,
    Baseline,
    FineTune,
    ICaRL,
    Joint,
    LoRA,
    LoRAMoTiC,
    LoRASSFE,
    Method,
    MoTiC,
)
from .methods.interfaces import Episodic, Incremental, OwnHead, Stage, TwoStage
from .methods.later_sessions import LaterSession
from .methods.presets import Preset
from .runs.evaluate import compare, evaluate
from .runs.models import encoder_of, features_of
from .runs.run import Run
from .runs.sweep_result import Sweep
from .runs.sweeps import sweep
from .runs.train import train
from .training.callbacks import Callback
from .training.network import Batch, Network, training_only
from .training.tensorboard import TensorBoard

__version__: str

__all__ = [
    "CEC",
    "CLOSER",
    "FACT",
    "LDA",
    "NCFSCIL",
    "NCM",
    "PASS",
    "SAVC",
    "SPPR",
    "SSFE",
    "TEEN",
    "BaseClasses",
    "Baseline",
    "Batch",
    "Bayes",
    "Benchmark",
    "Callback",
    "Classifier",
    "Encoder",
    "Episodic",
    "FeCAM",
    "FeatureFile",
    "Features",
    "FineTune",
    "FscilError",
    "Head",
    "ICaRL",
    "Incremental",
    "Joint",
    "LaterSession",
    "LoRA",
    "LoRAMoTiC",
    "LoRASSFE",
    "Method",
    "MoTiC",
    "Network",
    "OwnHead",
    "Preset",
    "Protocol",
    "RanPAC",
    "Recording",
    "Result",
    "Run",
    "Stage",
    "Sweep",
    "TensorBoard",
    "TwoStage",
    "analysis",
    "available",
    "benchmark",
    "check",
    "choose",
    "compare",
    "demo_photos",
    "encoder_of",
    "evaluate",
    "features_of",
    "lesson",
    "output",
    "papers",
    "plots",
    "recording",
    "sweep",
    "train",
    "training_only",
    "widgets",
]
