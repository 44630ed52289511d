"""The inside of the OPC UA face. The library's server takes nearly anything; a strict one does not."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from asyncua import ua
from asyncua.common.utils import Buffer, ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.address_space import AttributeService
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary

STRICT_NODES_PER_CALL = 100
STRICT_SESSIONS = 5
VALUE_ONLY = 1
_ADMIN = User(role=UserRole.Admin)


class Plc(InternalServer):
    def __init__(self, strict: bool) -> None:
        super().__init__()
        self.strict = strict
        self.most_nodes = STRICT_NODES_PER_CALL if strict else math.inf
        self.on_write: Callable[[ua.NodeId, ua.DataValue], None] = lambda node, data: None
        self.clients: list[Any] = []
        """The server's open connections."""
        self.masks: list[int] = []
        """Which fields each item of the latest write request carried."""
        self.attribute_service = _Attributes(self)

    @property
    def sessions(self) -> list[InternalSession]:
        return list(self._external_sessions.values())

    def create_session(self, *arguments: Any, **keywords: Any) -> InternalSession:
        if self.strict:
            if len(self.sessions) >= STRICT_SESSIONS:
                raise ServiceError(ua.StatusCodes.BadTooManySessions)
            # The library has no hook for either, so they are set on each connection that may be asking.
            for processor in (client.processor for client in self.clients):
                processor._should_close_session_on_transport_loss = partial(_never_activated, processor)
                processor._process_message = partial(self._process, processor)
        return super().create_session(*arguments, **keywords)

    async def _process(
        self, processor: UaProcessor, kind: ua.NodeId, header: Any, order: Any, body: Buffer
    ) -> Any:
        if kind.Identifier == ua.ObjectIds.WriteRequest_Encoding_DefaultBinary:
            self.masks = list(_encoding_masks(body.copy()))
        return await UaProcessor._process_message(processor, kind, header, order, body)


def _never_activated(processor: UaProcessor) -> bool:
    """A PLC holds every other abandoned session until it times out."""
    return processor.session is not None and not processor.session.is_activated()


def _encoding_masks(request: Buffer) -> Iterator[int]:
    """Once decoded, an absent status looks like Good. Only the bytes tell them apart."""
    for _ in range(Primitives.Int32.unpack(request)):
        nodeid_from_binary(request)
        Primitives.UInt32.unpack(request)  # attribute
        Primitives.String.unpack(request)  # index range
        yield request.copy().read(1)[0]
        struct_from_binary(ua.DataValue, request)


class _Attributes(AttributeService):
    def __init__(self, plc: Plc) -> None:
        super().__init__(plc.aspace)
        self._plc = plc

    def read(self, params: ua.ReadParameters, user: User = _ADMIN) -> list[ua.DataValue]:
        if len(params.NodesToRead) > self._plc.most_nodes:
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        return super().read(params, user)

    async def write(self, params: ua.WriteParameters, user: User = _ADMIN) -> list[ua.StatusCode]:
        plc, results = self._plc, []
        if user.role == UserRole.Admin:
            return await super().write(params, user)
        if len(params.NodesToWrite) > plc.most_nodes:
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        masks = plc.masks if plc.strict else [VALUE_ONLY] * len(params.NodesToWrite)
        for item, mask in zip(params.NodesToWrite, masks, strict=True):
            if mask != VALUE_ONLY:
                results.append(ua.StatusCode(ua.UInt32(ua.StatusCodes.BadWriteNotSupported)))
                continue
            results += await super().write(ua.WriteParameters(NodesToWrite=[item]), user)
            if results[-1].is_good():
                plc.on_write(item.NodeId, item.Value)
        return results
