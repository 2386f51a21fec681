"""The cell file's `catheter` and `carm` sections."""

from keyhole.spec.values import Section


class CatheterSpec(Section):
    pass


class CarmSpec(Section):
    pass
