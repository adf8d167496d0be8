"""Reorder an OpenVINO graph's average pooling, for the same result from less work."""

from typing import Any


def pool_where_cheapest(model: Any) -> None:
    """Averaging over places commutes with mixing channels, so the one that shrinks goes first."""
    for pool in [node for node in model.get_ordered_ops() if node.get_type_name() == "AvgPool"]:
        before, after = pool.input_value(0).get_node(), _only_reader(pool)
        if max(pool.get_attributes()["strides"]) > 1:
            if _mixes_channels(before) and _only_reader(before) is not None:
                _swap(before, pool)
        elif after is not None and _mixes_channels(after):
            outputs, inputs, *_ = after.get_input_shape(1)
            if outputs < inputs:
                _swap(pool, after)
    model.validate_nodes_and_infer_types()


def _mixes_channels(node: Any) -> bool:
    """Whether it is a plain 1 x 1 convolution. A bias is a node of its own."""
    if node.get_type_name() != "Convolution":
        return False
    settings = node.get_attributes()
    extents = [*list(node.get_input_shape(1))[2:], *settings["strides"]]
    return set(extents) == {1} and not any(settings["pads_begin"] + settings["pads_end"])


def _only_reader(node: Any) -> Any:
    readers = list(node.output(0).get_target_inputs())
    return readers[0].get_node() if len(readers) == 1 else None


def _swap(first: Any, second: Any) -> None:
    for reader in second.output(0).get_target_inputs():
        reader.replace_source_output(first.output(0))
    second.input(0).replace_source_output(first.input_value(0))
    first.input(0).replace_source_output(second.output(0))
