#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

// The graph has only tensors, so a sequence is two of them, as Sequence describes.
namespace convserve {
namespace {

using enum Binary::Kind;

ValueId make_sequence(NodeReader& node, const Expression& table, const Sequence& sequence) {
  // A value of its own, which stands for the sequence.
  const ValueId id = table.apply(Identity{}).id();
  node.sequences()[id] = sequence;
  return id;
}

Expression row_for(NodeReader& node, const Expression& x) {
  const Expression ones = Expression::integers(node, Index(kMaxRank, 1));
  return x.rank()
      .apply(Concat{}, {x.shape(), ones})
      .sliced(0, 0, JoinSequence::kRowLength)
      .unsqueezed({0});
}

// A node's first input.
class SequenceInput {
 public:
  explicit SequenceInput(NodeReader& node) : node_(node), table_(Expression::input(node, 0)) {
    const auto found = node.sequences().find(table_.id());
    if (found == node.sequences().end()) reject("input 0 is not a sequence");
    sequence_ = found->second;
  }

  Expression length() const { return table_.size(0); }

  // Fails for one that is not below `count`, or is before the first when counted from the end.
  Expression position(size_t input, const Expression& count) const {
    const Expression given = Expression::input(node_, input).cast(DType::Int64).reshaped({1});
    const Expression counted = given.apply(Less, 0).choose(given + length(), given);
    return count.counting().apply(Gather{}, {counted.apply(Less, 0).choose(count, counted)});
  }

  Expression at(const Expression& position) const {
    const Expression elements(node_, sequence_.elements);
    const Expression part =
        elements.sliced(sequence_.split_axis.value_or(0), start(position), start(position + 1));
    if (sequence_.split_axis) {
      return sequence_.drops_axis ? part.apply(Squeeze{}, {*sequence_.split_axis}) : part;
    }
    const Expression row = table_.apply(Gather{}, {position}).flattened();
    return part.reshaped({row.sliced(0, 1, row.sliced(0, 0, 1) + 1)});
  }

  ValueId appended(const Expression& x) const {
    return make_sequence(node_, table_.apply(Concat{}, {row_for(node_, x)}),
                         {packed().apply(Concat{}, {x.flattened()}).id()});
  }

  // With `x`, if there is one, in the place of the tensors from `first` up to `end`.
  ValueId spliced(const Expression& first, const Expression& end,
                  const std::optional<Expression>& x) const {
    std::vector<Term> rows = {table_.sliced(0, end, INT64_MAX)};
    std::vector<Term> elements = {packed().sliced(0, start(end), INT64_MAX)};
    if (x) {
      rows.insert(rows.begin(), row_for(node_, *x));
      elements.insert(elements.begin(), x->flattened());
    }
    return make_sequence(node_, table_.sliced(0, 0, first).apply(Concat{}, rows),
                         {packed().sliced(0, 0, start(first)).apply(Concat{}, elements).id()});
  }

  Expression joined(const JoinSequence& op) const { return packed().apply(op, {table_}); }

 private:
  Expression packed() const { return {node_, sequence_.packed_elements()}; }

  Expression start(const Expression& position) const {
    Expression sizes = table_.sliced(0, 0, position);
    if (!sequence_.split_axis) {
      sizes = sizes.sliced(1, 1, INT64_MAX).apply(Reduce{Reduce::Kind::Prod, false}, {1});
    }
    return sizes.apply(Reduce{Reduce::Kind::Sum});
  }

  NodeReader& node_;
  Expression table_;
  Sequence sequence_;
};

ValueId lower_empty(NodeReader& node) {
  const DType dtype = node.element_type("dtype").value_or(DType::Float32);
  const Tensor no_rows({DType::Int64, {0, JoinSequence::kRowLength}});
  return make_sequence(node, {node, node.add_constant(no_rows)},
                       {node.add_constant(Tensor({dtype, {0}}))});
}

ValueId lower_construct(NodeReader& node) {
  std::vector<ValueId> rows;
  std::vector<ValueId> elements;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    rows.push_back(row_for(node, Expression::input(node, i)).id());
    elements.push_back(Expression::input(node, i).flattened().id());
  }
  return make_sequence(node, {node, node.add(Concat{}, rows)}, {node.add(Concat{}, elements)});
}

ValueId lower_split(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  const int64_t axis = node.integer("axis", 0);
  const bool has_sizes = node.optional_input(1) != kAbsent;
  const bool drops_axis = !node.flag("keepdims", true) && !has_sizes;
  const Sequence sequence{x.id(), axis, drops_axis};
  const Expression length = x.size(axis);
  if (!has_sizes) {
    return make_sequence(node, Expression::integers(node, {1}).expanded({length}), sequence);
  }
  // A scalar is the size of each part but the last, and a list has each part's own.
  const Expression given = Expression::input(node, 1).cast(DType::Int64);
  const Expression step = given.flattened().sliced(0, 0, 1).apply(Max, 1);
  const Expression starts = Expression::integers(node, {0}).apply(Range{}, {length, step});
  const Expression even = (length - starts).apply(Min, step);
  return make_sequence(node, given.apply(If{}, {even, given.rank().apply(Greater, 0)}), sequence);
}

}  // namespace

void add_sequence_lowerings(Lowerings& table) {
  table["SequenceEmpty"] = lower_empty;
  table["SequenceConstruct"] = lower_construct;
  table["SplitToSequence"] = lower_split;
  table["SequenceLength"] = [](NodeReader& node) {
    return SequenceInput(node).length().reshaped({}).id();
  };
  table["SequenceAt"] = [](NodeReader& node) {
    const SequenceInput sequence(node);
    return sequence.at(sequence.position(1, sequence.length())).id();
  };
  table["SequenceInsert"] = [](NodeReader& node) {
    const SequenceInput sequence(node);
    const Expression x = Expression::input(node, 1);
    if (node.optional_input(2) == kAbsent) return sequence.appended(x);
    const Expression position = sequence.position(2, sequence.length() + 1);
    return sequence.spliced(position, position, x);
  };
  table["SequenceErase"] = [](NodeReader& node) {
    const SequenceInput sequence(node);
    const Expression position = node.optional_input(1) != kAbsent
                                    ? sequence.position(1, sequence.length())
                                    : sequence.length().counting().apply(Gather{}, {-1});
    return sequence.spliced(position, position + 1, std::nullopt);
  };
  table["ConcatFromSequence"] = [](NodeReader& node) {
    return SequenceInput(node).joined({{}, node.integer("axis", 0), node.flag("new_axis")}).id();
  };

  table.limit({"SequenceEmpty", "SequenceConstruct", "SequenceLength", "SequenceAt",
               "SequenceInsert", "SequenceErase"},
              "A sequence cannot be a model's input or output");
  table.limit({"SplitToSequence"}, "Only SequenceAt and SequenceLength may read its result");
  table.limit({"ConcatFromSequence"}, kInTheTail);
}

}  // namespace convserve
