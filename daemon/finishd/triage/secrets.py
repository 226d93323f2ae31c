"""The former home of `mask_secrets`."""

from finishd.model.masking import mask_secrets

__all__ = ["mask_secrets"]
