#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine/request.h"

// Between Python's objects and the engine's. convserve/lib/_native.pyi describes the former.

namespace convserve {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
// Rows and columns, each from one position to before another.
using Part = std::array<std::pair<int64_t, int64_t>, 2>;

Box box_of(const Part& part);

// These share the elements. The array must outlive the tensor, which does not hold it, since the
// engine's threads cannot take the interpreter's lock.
Tensor tensor_of(const Array& array);
WireTensor wire_tensor_of(std::string name, const Array& array);
nb::object array_of(const Tensor& tensor);

// From the fields of a LargeImage call's first message. Each input has its `source`, which is an
// array, bytes or a path, and must outlive the request.
Request request_of(const nb::dict& start);

}  // namespace convserve
