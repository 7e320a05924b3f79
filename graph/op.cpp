#include "graph/op.h"

#include "base/error.h"

namespace convserve {
namespace {

template <class Result, class AnyOp>
Result* find_epilogue(AnyOp& op) {
  return std::visit(
      [](auto& typed) -> Result* {
        if constexpr (requires { typed.epilogue; }) return &typed.epilogue;
        return nullptr;
      },
      op);
}

}  // namespace

Op::Op() = default;
Op::Op(const Op& other) = default;
Op::Op(Op&& other) noexcept = default;
Op& Op::operator=(const Op& other) = default;
Op& Op::operator=(Op&& other) noexcept = default;
Op::~Op() = default;

std::string_view name_of(const Op& op) {
  return std::visit(
      []<class T>(const T& typed) {
        if constexpr (requires { T::kName; }) {
          return T::kName;
        } else {
          return typed.name();
        }
      },
      op);
}

size_t first_parameter(const Op& op) {
  return std::visit(
      []<class T>(const T&) -> size_t {
        if constexpr (requires { T::kDataInputs; }) return T::kDataInputs;
        return SIZE_MAX;
      },
      op);
}

bool runs_on_host(const Op& op) {
  return std::visit([]<class T>(const T&) { return std::derived_from<T, HostOperator>; }, op);
}

bool is_never_planned(const Op& op) { return is_any_of<Random, Loop, SubnetCall, ResultOf>(op); }

bool only_moves(const Op& op) {
  if (const auto* resize = std::get_if<Resize>(&op)) {
    return resize->rule.filter == Resize::Filter::Nearest;
  }
  return is_any_of<Identity, Reshape, Transpose, Slice, Expand, Concat, Pad, Tile, DepthToSpace,
                   SpaceToDepth>(op);
}

TensorType resolve(Op& op, const Arguments& inputs) {
  TensorType type;
  op = std::visit(
      [&](auto typed) -> Op {
        if constexpr (requires { typed.resolve(inputs); }) type = typed.resolve(inputs);
        if constexpr (requires { typed.lowered(); }) return typed.lowered();
        return typed;
      },
      op);
  if (type.shape.size() > kMaxRank) {
    fail(Code::ResourceExhausted, "the result has {} axes, past the limit of {}", type.shape.size(),
         kMaxRank);
  }
  element_count(type.shape);
  return type;
}

Box footprint(const Op& op, const FootprintQuery& query) {
  return std::visit(
      [&](const auto& typed) -> Box {
        if constexpr (requires { typed.footprint(query); }) return typed.footprint(query);
        fail(Code::Internal, "{} has no footprint before it is resolved", name_of(op));
      },
      op);
}

// An operator that has a footprint and no shift does not compile.
Shift shift(const Op& op, const ShiftQuery& query) {
  return std::visit(
      [&]<class T>(const T& typed) -> Shift {
        if constexpr (requires { &T::footprint; }) return typed.shift(query);
        return std::nullopt;
      },
      op);
}

Epilogue* epilogue_of(Op& op) { return find_epilogue<Epilogue>(op); }

const Epilogue* epilogue_of(const Op& op) { return find_epilogue<const Epilogue>(op); }

}  // namespace convserve
