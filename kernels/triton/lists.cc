#include "kernels/triton/lists.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace tilesmith::triton {
namespace {

using Rows = std::vector<Row>;

// Each row is three block sides, the stages and the warps.
constexpr std::string_view kMm =
    "32,32,16,1,2 32,32,128,2,4 32,64,32,5,8 64,32,32,5,8 64,32,128,5,4 64,64,16,2,4 "
    "64,64,32,2,4 64,64,64,3,8 64,64,128,5,4 64,128,32,3,4 64,128,32,4,8 64,128,64,3,4 "
    "64,128,128,4,4 128,64,32,3,4 128,64,32,4,8 128,128,32,2,8 128,128,32,3,4 128,128,64,3,4 "
    "128,128,64,5,8 128,128,128,4,8 128,256,64,4,8";
constexpr std::string_view kExtra =
    "16,32,16,3,2 16,32,32,4,2 16,32,32,5,2 64,64,128,3,4 128,64,32,2,2 128,64,64,3,8 "
    "128,64,128,4,8 128,128,32,4,4 128,128,64,3,8 128,128,64,5,4";
constexpr std::string_view kInt8 =
    "64,64,32,2,4 64,128,32,3,4 128,64,32,3,4 64,128,32,4,8 128,64,32,4,8 64,32,32,5,8 "
    "32,64,32,5,8 128,128,32,2,8 64,64,64,3,8 128,256,128,3,8 256,128,128,3,8";
constexpr std::string_view kPersistent =
    "128,256,64,3,8 128,128,64,3,8 128,128,128,3,8 128,128,128,3,4 128,128,64,4,8 "
    "128,128,64,5,8 256,128,64,4,8 128,128,64,5,4";
constexpr std::string_view kScaledFirst =
    "128,256,32,3,8 256,128,32,3,8 256,64,32,4,4 64,256,32,4,4 128,128,32,4,4 128,64,32,4,4 "
    "64,128,32,4,4 128,32,32,4,4 64,32,32,5,2 256,128,128,3,8 256,64,128,4,4 64,256,128,4,4 "
    "128,128,128,4,4 128,64,64,4,4 64,128,64,4,4 128,32,64,4,4 64,32,64,5,2";
constexpr std::string_view kScaledLast =
    "64,16,256,5,4 64,32,256,5,4 64,128,128,2,4 64,128,128,3,4 128,128,128,2,4 128,256,128,4,8 "
    "256,128,128,2,4 256,128,128,2,8";
constexpr std::string_view kScaledPersistent =
    "128,128,64,3,8 128,128,128,3,8 128,128,128,4,8 128,128,128,4,4 128,128,128,3,4 "
    "128,128,128,5,4 128,128,128,5,8 128,128,128,6,8 128,128,64,4,8 64,32,256,5,4 "
    "128,256,128,3,8 64,128,256,4,4 64,256,128,4,4";
constexpr std::string_view kMmPlusMm =
    "64,64,32,2,4 64,64,32,3,8 64,64,32,4,16 64,32,32,4,8 32,64,32,4,8 128,128,32,1,8 "
    "64,64,64,1,8 32,32,128,1,8 64,64,16,2,4 32,32,16,1,2";
constexpr std::string_view kConv =
    "64,256,16,2,4 256,64,16,2,4 1024,16,16,1,8 128,128,32,2,8 64,64,32,2,4 64,256,32,2,8 "
    "256,64,32,2,8 128,128,64,3,8 64,128,64,4,4 128,64,64,4,4 256,128,64,2,8 128,256,64,2,8 "
    "128,128,128,2,8 128,128,128,3,8 64,128,128,4,4 256,128,128,2,8 128,256,128,2,8";
constexpr std::string_view kDepthwise =
    "16,32,32,4,8 16,32,32,4,4 32,32,32,5,8 32,32,32,4,4 16,64,32,4,8 16,64,32,4,4 32,64,32,3,8 "
    "16,256,32,5,8 16,256,32,4,4 32,256,32,3,8 16,32,64,4,8 16,32,64,4,4 16,64,64,3,8 "
    "16,32,128,3,8 16,32,128,3,4";
// And then group_m and waves_per_eu.
constexpr std::string_view kRocmMm =
    "16,16,256,2,4,4,2 32,16,256,2,4,4,0 32,32,16,2,4,8,2 32,32,128,2,4,8,0 32,64,64,2,4,8,0 "
    "64,16,128,2,4,8,2 64,32,32,2,4,8,0 64,32,64,2,4,8,0 64,32,64,2,8,8,0 64,32,128,2,4,8,0 "
    "64,64,16,2,4,8,0 64,64,64,2,4,4,0 64,64,128,2,8,16,0 64,64,256,2,8,4,0 64,128,32,2,4,4,2 "
    "64,128,32,2,8,8,0 64,128,64,2,8,4,0 64,128,128,2,8,4,0 128,32,32,2,4,8,0 128,32,64,2,4,8,0 "
    "128,64,32,2,4,8,2 128,64,64,2,4,16,0 128,64,128,2,8,4,0 128,128,32,2,4,16,2 "
    "128,128,32,2,8,16,0 128,128,32,2,8,16,2 128,128,64,2,4,16,0 128,128,64,2,8,8,0 "
    "128,128,128,2,8,16,0 128,256,32,2,4,16,2 128,256,64,2,8,4,0 256,64,64,2,8,4,0 "
    "256,128,32,2,4,4,2 256,128,32,2,8,16,0 256,128,64,2,8,4,0 256,256,64,2,8,4,0";

Rows Parse(std::string_view text) {
  Rows rows;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    Row& row = rows.emplace_back();
    for (const std::string_view number : absl::StrSplit(word, ',')) {
      CHECK(absl::SimpleAtoi(number, &row.emplace_back()));
    }
  }
  return rows;
}

Rows operator+(Rows first, const Rows& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Each row, continued by every combination of the axes' values. The last axis varies fastest.
Rows Extend(Rows rows, const Rows& axes) {
  for (const Row& axis : axes) {
    for (const Row& row : std::exchange(rows, {})) {
      for (const int value : axis) rows.emplace_back(row).push_back(value);
    }
  }
  return rows;
}

Rows Space(const Rows& axes) { return Extend({Row()}, axes); }

Rows Scaled() {
  Rows small;
  for (const Row& row : Space({{2, 3, 4, 5, 6}, {16, 32}, {32, 64}, {32, 64, 128, 256}})) {
    small.push_back({row[1], row[3], row[2], row[0], row[3] <= 64 ? 2 : 4});
  }
  return Parse(kScaledFirst) + small + Parse(kScaledLast);
}

// They have no group_m or AMD fields yet.
Rows CommonProducts(Vendor vendor, std::string_view name) {
  if (name == "mm" && vendor == Vendor::kXpu)
    return Parse(kMm) + Parse("32,64,128,2,2 64,64,32,2,8");
  if (name == "mm") return Parse(kMm);
  if (name == "extra") return Parse(kExtra);
  if (name == "int8") return Parse(kInt8);
  if (name == "mixed") return Parse("16,128,256,3,4 16,128,256,5,8");
  if (name == "persistent") return Parse(kPersistent);
  if (name == "scaled") return Scaled();
  if (name == "scaled_persistent") return Parse(kScaledPersistent);
  if (name == "mm_plus_mm") return Parse(kMmPlusMm);
  return {};
}

List Products(Vendor vendor, std::string_view name) {
  List list = {{"block_m", "block_n", "block_k", "num_stages", "num_warps"}, {}};
  if (name == "conv") return {list.columns, Parse(kConv)};
  list.columns.emplace_back("group_m");
  const Row sides = {16, 32, 64, 128, 256};
  if (vendor == Vendor::kRocm && name == "exhaustive") {
    list.rows = Space({sides, sides, sides, {1, 2}, {4, 8}, {4, 8, 16}, {0, 16}, {0, 2}, {1, 2}});
    return WithAmdColumns(list);
  }
  if (vendor == Vendor::kRocm && name == "mm") {
    list.rows = Extend(Parse(kRocmMm), {{1}});
    for (Row& row : list.rows) row.insert(row.begin() + 6, 16);
    return WithAmdColumns(list);
  }
  list.rows = Extend(name == "exhaustive" ? Space({sides, sides, sides, {1, 2, 3, 4, 5}, {2, 4, 8}})
                                          : CommonProducts(vendor, name),
                     {{8}});
  return list.rows.empty() ? List() : list;
}

// A backward pass's blocks, with the second pair the first reversed.
Rows MirroredBlocks(const Row& m_sides, const Row& n_sides) {
  Rows rows;
  for (const Row& row : Space({m_sides, n_sides})) {
    if (row[1] % row[0] == 0) rows.push_back({row[0], row[1], row[1], row[0]});
  }
  return rows;
}

// Only a block side of 128 gets 8 warps. They are the sixth column.
Rows WithoutIdleWarps(Rows rows) {
  std::erase_if(rows, [](const Row& row) { return row[5] == 8 && std::max(row[0], row[1]) < 128; });
  return rows;
}

Rows FlexBackward(Vendor vendor) {
  if (vendor == Vendor::kRocm) {
    const Rows blocks = MirroredBlocks({16, 32, 64}, {32, 64, 128});
    return WithoutIdleWarps(Extend(blocks, {{1}, {4, 8}, {0, 16}, {0}, {1}}));
  }
  const Row n_sides = vendor == Vendor::kCuda ? Row{32, 64} : Row{32, 64, 128};
  const Rows rows =
      WithoutIdleWarps(Extend(MirroredBlocks({32, 64}, n_sides), {{1, 3, 4, 5}, {4, 8}}));
  return vendor == Vendor::kXpu ? Parse("32,32,32,32,2,4 64,64,64,64,2,4") + rows : rows;
}

Rows FlexForward(Vendor vendor) {
  if (vendor == Vendor::kRocm) {
    return Space({{16, 64, 128}, {16, 32, 64, 128}, {1}, {4, 8}, {0}, {0}, {1}});
  }
  return Parse(vendor == Vendor::kXpu
                   ? "32,16,2,4 128,64,2,16 128,64,2,8 128,32,2,16 128,32,2,8"
                   : "128,64,3,4 128,128,3,4 128,128,2,8 128,128,1,8 64,128,3,4 64,64,3,4");
}

Rows FlexDecode(Vendor vendor) {
  if (vendor == Vendor::kXpu) return Space({{32, 64}, {1, 2}, {2, 1}});
  if (vendor != Vendor::kRocm) return Space({{64, 32, 128}, {3}, {2}});
  return Extend(Parse("32,1,4 64,1,4 128,1,4 32,1,8 64,1,8 128,1,8"), {{0}, {0}, {1}});
}

Rows FlexSpace(Vendor vendor, std::string_view name) {
  const Row sides = {16, 32, 64, 128};
  Rows blocks = Space({sides});
  if (name == "flex_fwd") blocks = Extend(blocks, {{32, 64, 128}});
  if (name == "flex_bwd") {
    blocks = Extend(blocks, {sides, sides, sides});
    std::erase_if(blocks, [](const Row& row) { return row[1] % row[0] + row[2] % row[3] != 0; });
  }
  if (vendor != Vendor::kRocm) {
    return Extend(blocks, {name == "flex_bwd" ? Row{1, 3, 4} : Row{1, 3, 4, 5}, {2, 4, 8}});
  }
  Rows rows;
  for (const Row& row : Extend(blocks, {{1, 2}, {2, 4, 8}})) {
    rows = std::move(rows) + Extend({row}, {{0, 16}, {0, 8 / row.back()}, {1, 2}});
  }
  return rows;
}

List Flex(Vendor vendor, std::string_view name) {
  const bool exhaustive = absl::ConsumeSuffix(&name, "_exhaustive");
  List list;
  if (name == "flex_fwd") list = {{"block_m", "block_n"}, FlexForward(vendor)};
  if (name == "flex_decode") list = {{"block_n"}, FlexDecode(vendor)};
  if (name == "flex_bwd") {
    list = {{"block_m1", "block_n1", "block_m2", "block_n2"}, FlexBackward(vendor)};
  }
  if (list.columns.empty()) return list;
  if (exhaustive) list.rows = FlexSpace(vendor, name);
  list.columns.insert(list.columns.end(), {"num_stages", "num_warps"});
  return vendor == Vendor::kRocm ? WithAmdColumns(list) : list;
}

// Each row of `table` starts with its head size.
Row ByHeadSize(int64_t head_dim, std::string_view table, const Row& otherwise) {
  for (const Row& row : Parse(table)) {
    if (row.front() == head_dim) return {row.begin() + 1, row.end()};
  }
  return otherwise;
}

Row ForwardDefault(Vendor vendor, int sm, v1::DataType dtype, int64_t head_dim) {
  const bool wide = dtype == v1::FP32;
  const int stages = vendor == Vendor::kRocm || vendor == Vendor::kXpu ? 1 : 3;
  if (head_dim > 256) {
    return wide ? Row{32, 16, stages, 4} : Row{64, 32, stages, vendor == Vendor::kXpu ? 8 : 4};
  }
  const Row usual = {wide || vendor == Vendor::kCuda ? 64 : 128, 64, stages, 4};
  if (vendor == Vendor::kXpu) {
    return wide ? ByHeadSize(head_dim, "64,128,32,1,16 128,128,32,1,16 256,64,16,1,8",
                             {64, 64, 1, 8})
                : ByHeadSize(head_dim, "256,32,64,1,4", {128, 64, 1, 16});
  }
  std::string_view table;
  if (vendor == Vendor::kRocm) {
    table = dtype == v1::BF16 ? "64,64,64,2,8 128,64,64,2,8 256,32,64,2,8"
                              : "64,64,32,1,8 128,64,32,1,8 256,32,32,1,8";
    if (wide) table = "64,128,32,1,4 128,128,32,1,4 256,64,16,1,4";
  } else if (sm >= 90) {
    table = wide ? "64,128,32,3,4 128,32,64,3,4 192,32,64,1,8 256,32,32,3,4"
                 : "64,128,128,3,4 128,128,64,3,8 256,64,32,3,4";
  } else if (sm >= 80) {
    table = wide ? "64,128,32,3,4 128,128,32,3,4 256,64,16,3,4"
                 : "64,128,64,3,4 128,128,64,3,8 192,128,32,2,8 256,32,64,3,4";
  }
  return table.empty() ? usual : ByHeadSize(head_dim, table, usual);
}

Row BackwardDefault(Vendor vendor, int sm, v1::DataType dtype, int64_t head_dim) {
  const bool old = vendor == Vendor::kCuda && sm < 80;
  if (dtype == v1::FP32 || head_dim > 256 || vendor == Vendor::kCpu || old) {
    return {16, 16, 16, 16, 1, 4};
  }
  if (vendor == Vendor::kXpu) return {64, 64, 64, 64, 1, 8};
  if (vendor == Vendor::kRocm) {
    return ByHeadSize(head_dim, "128,64,128,128,64,1,4", {64, 64, 64, 64, 1, 4});
  }
  if (head_dim < 64) return sm >= 90 ? Row{64, 64, 64, 64, 3, 4} : Row{32, 128, 128, 32, 3, 4};
  if (sm >= 90 && head_dim <= 128) return {64, 128, 128, 64, 3, 8};
  return {64, 64, 64, 64, sm == 86 && head_dim == 128 ? 3 : 2, 4};
}

}  // namespace

List WithAmdColumns(List list) {
  list.columns.insert(list.columns.end(), {"matrix_instr_nonkdim", "waves_per_eu", "kpack"});
  return list;
}

List BaseList(Vendor vendor, std::string_view name) {
  if (name == "depthwise_conv1d") {
    return {{"block_n", "block_l", "block_c", "num_stages", "num_warps"}, Parse(kDepthwise)};
  }
  return name.starts_with("flex_") ? Flex(vendor, name) : Products(vendor, name);
}

Row FlexDefault(Vendor vendor, int sm, std::string_view name, v1::DataType dtype,
                int64_t head_dim) {
  Row row = {64, 1, vendor == Vendor::kRocm ? 4 : 2};
  if (name == "flex_fwd") row = ForwardDefault(vendor, sm, dtype, head_dim);
  if (name == "flex_bwd") row = BackwardDefault(vendor, sm, dtype, head_dim);
  if (vendor == Vendor::kRocm) row.insert(row.end(), {0, 0, 1});
  return row;
}

}  // namespace tilesmith::triton
