"""What the processor can do."""

import torch


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_tile"))
