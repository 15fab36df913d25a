"""What the processor can do."""

import torch


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
