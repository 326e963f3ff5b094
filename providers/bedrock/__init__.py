"""Amazon Bedrock's ConverseStream API."""

from ..registry import Api
from .framing import BinaryFraming
from .request import build
from .stream import ConverseTranslator

API = Api(build, ConverseTranslator, BinaryFraming)
