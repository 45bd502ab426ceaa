"""torch's default planners, with `save_state` in the place of pickle."""

import io
from typing import Any

from torch.distributed.checkpoint._traverse import set_element
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.planner import ReadItem, WriteItem, WriteItemType

from tensorkeep._errors import SafetensorError
from tensorkeep.torch._state import load_state, save_state


class SavePlanner(DefaultSavePlanner):
    """Takes the arguments of torch's `DefaultSavePlanner`."""

    def transform_object(self, write_item: WriteItem, object: Any) -> Any:
        if write_item.type != WriteItemType.BYTE_IO:
            return object
        file = io.BytesIO()
        try:
            save_state(object, file)
        except SafetensorError as error:
            raise type(error)(f"{write_item.index.fqn!r}: {error}") from None
        return file


class LoadPlanner(DefaultLoadPlanner):
    """Takes the arguments of torch's `DefaultLoadPlanner`."""

    def load_bytes(self, read_item: ReadItem, value: io.BytesIO) -> None:
        name, loaded = read_item.dest_index.fqn, load_state(value)
        if self.flatten_state_dict:
            set_element(self.original_state_dict, self.mappings[name], loaded)
        else:
            self.original_state_dict[name] = self.state_dict[name] = loaded
