#include "tuner/cost/formula.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "proto/status.h"

namespace tilesmith::cost {
namespace {

// Evaluates as it parses. The limit on a formula's length bounds the recursion.
class Evaluator {
 public:
  Evaluator(std::string_view field, std::string_view text, const v1::Node& node)
      : field_(field), text_(text), rest_(text), node_(node) {}

  absl::StatusOr<Count> Evaluate() {
    if (text_.size() > kMaxFormulaBytes) {
      return Refuse(field_, "it is longer than ", kMaxFormulaBytes, " bytes; shorten it");
    }
    ASSIGN_OR_RETURN(const Count value, Sum());
    if (!rest_.empty()) return Expected("an operator");
    return value;
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::Status Expected(std::string_view what) const {
    return Refuse(field_, "expected ", what, " at position ", text_.size() - rest_.size() + 1,
                  " of \"", text_, "\"");
  }

  absl::StatusOr<Count> Sum() {
    // Kept apart, so that only the result needs to be at least zero.
    Count added;
    Count subtracted;
    bool subtract = false;
    do {
      ASSIGN_OR_RETURN(const Count term, Product());
      (subtract ? subtracted : added) += term;
      subtract = Take("-");
    } while (subtract || Take("+"));
    if (added.overflowed() || subtracted.overflowed()) return OverflowError();
    if (added < subtracted) return Refuse(field_, "a difference in it is negative");
    return added.value() - subtracted.value();
  }

  absl::StatusOr<Count> Product() {
    ASSIGN_OR_RETURN(Count value, Factor());
    while (true) {
      const bool divide = Take("/");
      if (!divide && !Take("*")) return value;
      ASSIGN_OR_RETURN(const Count factor, Factor());
      if (value.overflowed() || factor.overflowed()) return OverflowError();
      if (divide && factor == 0) return Refuse(field_, "it divides by zero");
      value = divide ? value.value() / factor.value() : value * factor;
    }
  }

  absl::StatusOr<Count> Factor() {
    if (Take("in")) return Size(node_.inputs());
    if (Take("out")) return Size(node_.outputs());
    if (!Take("(")) return Number();
    ASSIGN_OR_RETURN(const Count value, Sum());
    if (!Take(")")) return Expected(")");
    return value;
  }

  absl::StatusOr<Count> Number() {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error == std::errc::result_out_of_range) return OverflowError();
    if (error != std::errc()) return Expected("a whole number, inN or outN");
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  absl::StatusOr<Count> Size(const Tensors& tensors) {
    ASSIGN_OR_RETURN(const Count position, Number());
    if (position >= Count(tensors.size())) return Expected("one of the node's tensors");
    const v1::Node::Tensor& tensor = tensors[static_cast<int>(position.value())];
    if (!Take("[")) return ElementsOf(tensor);
    const bool from_end = Take("-");
    ASSIGN_OR_RETURN(const Count written, Number());
    const uint64_t axes = tensor.shape_size();
    const uint64_t axis = from_end ? axes - written.value() : written.value();
    if (axis >= axes) return Expected("one of the tensor's axes");
    if (!Take("]")) return Expected("]");
    return tensor.shape(static_cast<int>(axis));
  }

  const std::string_view field_;
  const std::string_view text_;
  std::string_view rest_;
  const v1::Node& node_;
};

}  // namespace

absl::StatusOr<Launches> LowerFormula(const v1::Formula& formula, const Site& site) {
  Work work = Pass(TensorBytes(site));
  work.dtype = site.dtype;
  ASSIGN_OR_RETURN(work.dense, Evaluator("formula.flops", formula.flops(), site.node).Evaluate());
  work.useful = work.dense;
  if (!formula.bytes().empty()) {
    ASSIGN_OR_RETURN(work.bytes, Evaluator("formula.bytes", formula.bytes(), site.node).Evaluate());
  }
  return Launches{work};
}

}  // namespace tilesmith::cost
