#pragma once

#include "graph/geometry/image_axes.h"
#include "imaging/provenance.h"
#include "io/stored_tensor.h"

namespace convserve {

// The type of a batch of images once they have that size.
TensorType at_size(TensorType result, ChannelAxis channels, ImageSize size);

// A batch of results on the pixels of their own images, which must all have one size. Its rows are
// computed as they are read, so it is never held whole.
//
// Real numbers are interpolated linearly, and integers take the nearest. What the model did not
// see, because it was cropped away, is NaN, or the value that marks a mask's holes.
StoredTensor at_image_size(const Tensor& result, ChannelAxis channels,
                           std::span<const Provenance> sources);

}  // namespace convserve
