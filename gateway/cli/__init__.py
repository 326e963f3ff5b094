"""The `kakehi` command. Each subcommand's code is imported only when it runs."""

import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from .parser import make_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    # httpx imports a command line of its own, with click and rich, which would double our start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    sys.path.append(os.getcwd())  # For `module:function`.
    from kakehi.pipeline import KakehiError

    try:
        status: int = resolve_name(f"{__name__}.{arguments.run}")(arguments)
        sys.stdout.flush()
    except KakehiError as error:
        print(f"kakehi: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 141
    return status
