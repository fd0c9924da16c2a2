"""A DETR whose input has one size, and which answers as if it had been given the picture alone.

DETR's processor keeps each picture's proportions. The runner's input is fixed, so the picture lies in its top
left corner, with bars of one grey level. This module finds those bars, and keeps them out of every layer.
"""

from typing import Any

import torch
from torch.nn import functional

# The model types whose backbone is a plain ResNet, and whose transformer takes a mask.
MODEL_TYPES = ("detr", "conditional_detr", "table-transformer")
# The grey level, from 0 to 255, of the bars that pad the picture.
BAR_LEVEL = 114
# The stride of the backbone's last map.
STRIDE = 32


def covered(is_picture: torch.Tensor) -> torch.Tensor:
    """For one axis, 1 up to the last position that holds some of the picture, and then 0."""
    positions = torch.arange(1.0, int(is_picture.shape[0]) + 1)
    extent = (is_picture * positions).amax(0).clamp(min=1)
    return (positions <= extent).float()


class PaddedDetr(torch.nn.Module):  # type: ignore[misc]
    """Wraps a DETR so that the padding bars of its input do not change its answer."""

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        mean, std = (
            torch.tensor(each).view(1, 3, 1, 1) for each in (processor.image_mean, processor.image_std)
        )
        self.bar = (BAR_LEVEL * processor.rescale_factor - mean) / std
        self.half_a_level = float(0.5 * processor.rescale_factor / std.max())

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The class logits and the boxes for `pixels`, a normalised picture with bars below and beside it."""
        # A row or column holds some picture if any of its values differs from the bars' grey.
        distance = (pixels - self.bar).abs()
        rows = covered((distance.amax(3).amax(1)[0] > self.half_a_level).float())
        columns = covered((distance.amax(2).amax(1)[0] > self.half_a_level).float())
        # The model scales its mask to the last map, which is exact only for whole strides.
        below, beside = (-int(side) % STRIDE for side in pixels.shape[2:])
        mask = functional.pad(rows, (0, below))[:, None] * functional.pad(columns, (0, beside))

        def clear_bars(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            """A window that reaches past the picture must read zeros there, as from its own padding."""
            stride = int(mask.shape[0]) // int(inputs[0].shape[2])
            return inputs[0] * mask[::stride, ::stride]

        windowed = [
            layer
            for layer in self.model.modules()
            if isinstance(layer, (torch.nn.Conv2d, torch.nn.MaxPool2d))
            and layer.kernel_size not in (1, (1, 1))
        ]
        hooks = [layer.register_forward_pre_hook(clear_bars) for layer in windowed]
        output = self.model(pixel_values=functional.pad(pixels, (0, beside, 0, below)), pixel_mask=mask[None])
        for hook in hooks:
            hook.remove()

        # The model's boxes are shares of the picture, and the runner takes them for shares of the input.
        across, down = columns.mean(), rows.mean()
        return output.logits, output.pred_boxes * torch.stack([across, down, across, down])
