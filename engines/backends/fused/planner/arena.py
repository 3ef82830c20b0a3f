"""Gives each feature map a place in one block of memory, where maps that never meet share room."""

from dataclasses import dataclass

from .steps import FeatureMap, Plan, round_up

# The first layers' maps are by far the largest. Where one has more bytes than this for an image,
# those layers take a few images at a time, which still fill the GPU.
LARGE_MAP = 8 << 20
FEW_IMAGES = 4
PLACE_ALIGNMENT = 1024


@dataclass(frozen=True)
class Arena:
    size: int  # bytes
    steps: int
    early_steps: int  # how many steps take FEW_IMAGES at a time
    _offsets: dict[FeatureMap, int]  # by root
    _early_only: set[FeatureMap]  # roots with room for FEW_IMAGES alone

    def offset(self, feature_map: FeatureMap, first_image: int = 0) -> int:
        """Where a step that starts with that image of the batch finds the map."""
        root = feature_map.root
        skipped = 0 if root in self._early_only else first_image * root.image_bytes
        return self._offsets[root] + skipped + root.value_bytes * feature_map.first_channel

    def rounds(self, batch: int) -> list[tuple[int, range]]:
        """The index of each step that is launched, in order, with the images that it takes."""
        groups = [range(i, min(i + FEW_IMAGES, batch)) for i in range(0, batch, FEW_IMAGES)]
        early = [(index, images) for images in groups for index in range(self.early_steps)]
        return early + [(index, range(batch)) for index in range(self.early_steps, self.steps)]


@dataclass
class _Life:
    first: int  # steps
    last: int


def place_maps(plan: Plan, batch: int) -> Arena:
    lives: dict[FeatureMap, _Life] = {}
    for index, step in enumerate(plan.steps):
        for used in (*step.reads(), *step.writes()):
            if not used.is_input:
                lives.setdefault(used.root, _Life(index, index)).last = index
    for output in plan.outputs:
        lives[output.root].last = len(plan.steps)

    early_steps = _count_early_steps(lives, len(plan.steps))
    early_only = {root for root, life in lives.items() if life.last < early_steps}
    for root, life in lives.items():
        if life.first < early_steps and root not in early_only:
            life.first = 0  # it keeps some images while the early steps start again for the next

    def size(root: FeatureMap) -> int:
        images = min(batch, FEW_IMAGES) if root in early_only else batch
        return round_up(images * root.image_bytes, PLACE_ALIGNMENT)

    offsets: dict[FeatureMap, int] = {}
    for root in sorted(lives, key=size, reverse=True):
        life, offset = lives[root], 0
        rivals = [o for o in offsets if lives[o].first <= life.last and life.first <= lives[o].last]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + size(root) > offsets[rival]:
                offset = max(offset, offsets[rival] + size(rival))
        offsets[root] = offset
    total = max(offsets[root] + size(root) for root in offsets)
    return Arena(total, len(plan.steps), early_steps, offsets, early_only)


def _count_early_steps(lives: dict[FeatureMap, _Life], steps: int) -> int:
    """Up to the first step that leaves no large map behind. Or 0, if that is most of them."""
    large = [life for root, life in lives.items() if root.image_bytes > LARGE_MAP]
    count = 1 if large else 0
    while any(life.first < count <= life.last for life in large):
        count += 1
    return count if count < steps / 2 else 0
