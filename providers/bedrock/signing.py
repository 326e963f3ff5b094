"""Signature Version 4 with AWS's usual chain of credentials, through botocore."""

import threading
from functools import cache
from typing import TYPE_CHECKING

from kakehi.pipeline import KakehiError

if TYPE_CHECKING:
    from botocore.session import Session

_looking = threading.Lock()


@cache
def aws_session() -> "Session":
    from botocore.session import Session

    return Session()


def sign(url: str, region: str, body: bytes) -> dict[str, str]:
    """May block, to find or refresh the credentials."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        with _looking:
            if (credentials := aws_session().get_credentials()) is None:
                raise NoCredentialsError
            current = credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise KakehiError(
            "auth",
            f"AWS gave no credentials: {error}. Export AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE.",
        ) from error
    request = AWSRequest("POST", url, data=body)
    SigV4Auth(current, "bedrock", region).add_auth(request)
    return dict(request.headers.items())
