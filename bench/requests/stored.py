"""A Workload that is stored or sent as JSON comes back as the kind that it was."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from bench.core.workload import Workload


def _of_its_kind(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    from bench.requests.kinds import KINDS

    for kind in KINDS:
        if kind.model_fields["kind"].default == stored.get("kind"):
            return kind.model_validate(stored)
    raise ValueError("this release does not know its kind of request")


AnyWorkload = Annotated[SerializeAsAny[Workload], BeforeValidator(_of_its_kind)]
