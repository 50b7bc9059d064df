"""Ways to train an encoder, one short file each."""

from fscil_lab.methods.baseline import Baseline
from fscil_lab.methods.cec import CEC
from fscil_lab.methods.closer import CLOSER
from fscil_lab.methods.fact import FACT
from fscil_lab.methods.finetune import FineTune
from fscil_lab.methods.icarl import ICaRL
from fscil_lab.methods.joint import Joint
from fscil_lab.methods.lora import LoRA, LoRAMoTiC, LoRASSFE
from fscil_lab.methods.method import Method
from fscil_lab.methods.motic import MoTiC
from fscil_lab.methods.ncfscil import NCFSCIL
from fscil_lab.methods.pass_ import PASS
from fscil_lab.methods.savc import SAVC
from fscil_lab.methods.sppr import SPPR
from fscil_lab.methods.ssfe import SSFE
from fscil_lab.plugins import find

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        *(Baseline, MoTiC, SSFE, FineTune, Joint, CEC, SPPR, PASS, CLOSER, SAVC, FACT),
        *(ICaRL, NCFSCIL, LoRA, LoRAMoTiC, LoRASSFE),
    )
}


MethodLike = Method | type[Method] | str


def as_method(method: MethodLike) -> Method:
    """A method from its name, from `file.py:Class`, from its class, or as it is."""
    return find("method", method, METHODS, Method)
