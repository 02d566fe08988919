#include "kernels/family/source_text.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "kernels/problem/data_type.h"

namespace tilesmith {
namespace {

std::string_view PtxType(v1::DataType type) {
  if (type == v1::FP16) return "f16";
  if (type == v1::FP32) return "tf32";
  if (type == v1::INT8) return "s8";
  return absl::StripPrefix(DataTypeName(type), "fp8_");
}

}  // namespace

std::string Wgmma::Source() const {
  const bool integer = a_type == v1::INT8;
  const int count = width / 2;
  std::vector<std::string> names;
  std::vector<std::string> constraints;
  for (int i = 0; i < count; ++i) {
    names.push_back(absl::StrCat("%", i));
    constraints.push_back(absl::StrFormat("\"+%s\"(d[%d])", integer ? "r" : "f", i));
  }
  std::string options = integer ? "" : ", 1, 1";
  if (ElementBytes(a_type) == 2) {
    if (!a_in_registers) absl::StrAppend(&options, a_k_major ? ", 0" : ", 1");
    absl::StrAppend(&options, b_k_major ? ", 0" : ", 1");
  }
  std::string a_names = absl::StrCat("%", count + 2);
  std::string a_constraints = "\"l\"(a)";
  if (a_in_registers) {
    a_names =
        absl::StrFormat("{%%%d, %%%d, %%%d, %%%d}", count + 2, count + 3, count + 4, count + 5);
    a_constraints = R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))";
  }
  return absl::StrFormat(
      "TILESMITH_INLINE void %s(%s* d, auto a, unsigned long long b, int accumulate) {\n"
      "  asm volatile(\"{ .reg .pred add; setp.ne.b32 add, %%%d, 0;"
      " wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {%s}, %s, %%%d, add%s; }\"\n"
      "      : %s : \"l\"(b), \"r\"(accumulate), %s);\n"
      "}\n",
      name, integer ? "int" : "float", count + 1, width, 32 / ElementBytes(a_type),
      integer ? "s32" : "f32", PtxType(a_type), PtxType(b_type), absl::StrJoin(names, ", "),
      a_names, count, options, absl::StrJoin(constraints, ", "), a_constraints);
}

}  // namespace tilesmith
