"""Tells the planner whether it can have claims created for extended resources.

An older role lacks those rights. Other pods must still be placed, and nobody may be evicted for a
pod whose claim would then be refused.
"""

import asyncio
from collections.abc import Callable

import structlog

from lambdag.kube import rbac
from lambdag.kube.client.api import Api, ApiError
from lambdag.planner import events

log = structlog.get_logger()
_SECONDS_BETWEEN_CHECKS = 10


class ClaimRights:
    """Asks the API server once, and then again for as long as a right is missing."""

    def __init__(self, api: Api, report: Callable[[events.Event], None]) -> None:
        self._api = api
        self._report = report
        self._missing: str | None = None  # None until the server has answered.

    async def check(self) -> None:
        try:
            missing = await rbac.missing(self._api, rbac.EXTENDED_CLAIM_RIGHTS)
        except ApiError as error:
            log.warning("cannot check the rights to claims", error=error)
            return
        if missing and missing != self._missing:
            log.warning(
                "devices cannot back extended resources",
                lacks=f"the right to {missing}",
                remedy="upgrade the chart, or apply manifests/rbac.yaml",
            )
        self._missing = missing
        self._report(events.ClaimRightsSeen(missing))

    async def run(self) -> None:
        while self._missing != "":
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            await self.check()
