#pragma once

#include "model_loader/node_reader.h"

// Ranks and sizes are not known while loading, so lowerings work them out with nodes that planning
// folds away. Each of these gives a list of integers, unless it says otherwise.

namespace convserve {

// These two have one element.
ValueId length_of_axis(NodeReader& node, ValueId x, int64_t axis);
ValueId product_of(NodeReader& node, ValueId list);
// A scalar.
ValueId element_count_of(NodeReader& node, ValueId x);

// 0, 1, ... up to the one element of `count`.
ValueId counting_up_to(NodeReader& node, ValueId count);

// `b`, reshaped so that its first axis broadcasts against that axis of `a`.
ValueId aligned_to_axis(NodeReader& node, ValueId a, ValueId b, int64_t axis);

}  // namespace convserve
