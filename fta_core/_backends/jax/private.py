"""Every private interface of JAX that this library uses. Without them, plain operations run."""

from jax.interpreters import mlir


def may_hold_custom_call(ctx: mlir.LoweringRuleContext) -> bool:
    """An exported program must run without this library, and a custom call does not partition."""
    try:
        module = ctx.module_context
        return not module.lowering_parameters.for_export and module.axis_context.num_devices == 1  # type: ignore[union-attr]
    except AttributeError:
        return False
