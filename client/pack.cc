#include "client/pack.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/formats/message_file.h"
#include "client/formats/text.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "proto/bytes.h"
#include "proto/identity.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// The header: the magic and the version, which stay in place in every version, then the length and
// the hash of the contents.
constexpr std::string_view kMagic = "\x89TSPACK\n";
constexpr size_t kHashBytes = 64;
constexpr size_t kHeaderBytes = kMagic.size() + sizeof(uint32_t) + sizeof(uint64_t) + kHashBytes;

absl::Status Damaged(std::string_view how) {
  return absl::DataLossError(absl::StrCat("the pack is ", how, "; copy or export it again"));
}

absl::Status CheckPackSize(size_t bytes) {
  if (bytes <= kMaxPackBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("a pack may have ", kMaxPackBytes >> 20,
                                                   " MiB; export fewer problems or targets"));
}

absl::StatusOr<v1::PackContents> Decode(std::string_view bytes) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) {
    return absl::InvalidArgumentError("it is no pack; `tilesmith export --pack` writes one");
  }
  CodedInputStream header(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  uint32_t version = 0;
  if (!header.Skip(kMagic.size()) || !header.ReadLittleEndian32(&version)) {
    return Damaged("truncated");
  }
  if (version > kPackVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the pack's format is version ", version,
                                                      ", and this library reads up to ",
                                                      kPackVersion, "; upgrade Tilesmith"));
  }
  uint64_t length = 0;
  std::string hash;
  if (!header.ReadLittleEndian64(&length) || !header.ReadString(&hash, kHashBytes) ||
      bytes.size() - kHeaderBytes < length) {
    return Damaged("truncated");
  }
  const std::string_view body = bytes.substr(kHeaderBytes);
  v1::PackContents contents;
  if (version == 0 || body.size() != length || ContentHash(body) != hash ||
      !contents.ParseFromString(body)) {
    return Damaged("damaged");
  }
  return contents;
}

absl::StatusOr<v1::PackContents> Read(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open it as a regular file");
  RETURN_IF_ERROR(CheckPackSize(size));
  ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(path, kMaxPackBytes));
  return Decode(bytes);
}

// Leaves out the ends of a range, so that a pack does not depend on where ranges are cut.
ProblemKey IndexKey(v1::Problem problem) {
  if (problem.has_range()) {
    problem.mutable_range()->set_min(1);
    problem.mutable_range()->clear_max();
  }
  return KeyOf(problem);
}

}  // namespace

absl::StatusOr<std::string> EncodePack(const v1::PackContents& contents) {
  RETURN_IF_ERROR(CheckPackSize(kHeaderBytes + contents.ByteSizeLong()));
  const std::string body = DeterministicBytes(contents);
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    CodedOutputStream encoder(&sink);
    encoder.WriteString(kMagic);
    encoder.WriteLittleEndian32(kPackVersion);
    encoder.WriteLittleEndian64(body.size());
    encoder.WriteString(ContentHash(body));
    encoder.WriteString(body);
  }
  return bytes;
}

Pack::Pack(v1::PackContents contents) : contents_(std::move(contents)) {
  for (int i = 0; i < contents_.entries_size(); ++i) {
    const Entry& entry = contents_.entries(i);
    // A later version's kind of problem cannot be asked for here, and leaves the others usable.
    const absl::StatusOr<v1::Problem> problem = Canonicalize(entry.problem());
    if (problem.ok()) index_[{entry.answer().target(), IndexKey(*problem)}].push_back(i);
  }
}

absl::StatusOr<Pack> Pack::Open(const std::filesystem::path& path) {
  absl::StatusOr<v1::PackContents> contents = Read(path);
  RETURN_IF_ERROR(At(path.string(), contents.status()));
  return Pack(*std::move(contents));
}

absl::StatusOr<v1::Answer> Pack::Find(const std::string& target, const v1::Problem& problem) const {
  ASSIGN_OR_RETURN(v1::Problem rest, Canonicalize(problem));
  const auto miss = [&] {
    std::set<std::string> targets;
    for (const Entry& entry : contents_.entries()) targets.insert(entry.answer().target());
    return absl::NotFoundError(absl::StrCat(
        "the pack has no answer for ", Describe(rest), " on ", target, " (its targets: ",
        Printable(absl::StrJoin(targets, ", ")), "); tune that, and export the pack again"));
  };
  const auto found = index_.find({target, IndexKey(rest)});
  if (found == index_.end()) return miss();
  if (!rest.has_range()) return contents_.entries(found->second.front()).answer();

  v1::Answer table;
  table.set_target(target);
  table.set_cached(true);
  while (const Entry* entry = BestInterval(found->second, rest.range())) {
    table.set_source(std::max(table.source(), entry->answer().source()));
    table.set_partial(table.partial() || entry->answer().partial());
    v1::Answer::Interval& interval = *table.add_intervals();
    *interval.mutable_range() = rest.range();
    interval.set_timed_size(TimedSize(entry->problem()));
    *interval.mutable_answer() = entry->answer();
    const int64_t end = LargestSize(entry->problem().range());
    if (end >= LargestSize(rest.range())) return table;
    interval.mutable_range()->set_max(end);
    rest.mutable_range()->set_min(end + 1);
  }
  return miss();
}

const Pack::Entry* Pack::BestInterval(const std::vector<int>& positions,
                                      const v1::SizeRange& wanted) const {
  // Between two that reach as far, the narrower was tuned more nearly for these sizes.
  const auto merit = [&](const Entry& entry) {
    const v1::SizeRange& range = entry.problem().range();
    return std::pair(std::min(LargestSize(range), LargestSize(wanted)),
                     range.min() - LargestSize(range));
  };
  const Entry* best = nullptr;
  for (const int position : positions) {
    const Entry& entry = contents_.entries(position);
    const v1::SizeRange& range = entry.problem().range();
    if (wanted.min() < range.min() || wanted.min() > LargestSize(range)) continue;
    if (best == nullptr || merit(entry) > merit(*best)) best = &entry;
  }
  return best;
}

absl::StatusOr<Kernel> Pack::Load(Device& device, const v1::Problem& problem) const {
  ASSIGN_OR_RETURN(const v1::Answer answer, Find(device.description().target().name(), problem));
  return Kernel::Load(*this, device, answer);
}

absl::StatusOr<v1::Executable> Pack::GetPlan(const std::string& plan_id) const {
  const auto plan = contents_.plans().find(plan_id);
  if (plan == contents_.plans().end()) {
    return absl::NotFoundError(absl::StrCat("the pack has no plan ", Quoted(plan_id)));
  }
  v1::Executable executable;
  *executable.mutable_plan() = plan->second;
  executable.DiscardUnknownFields();
  if (executable.plan().ByteSizeLong() != plan->second.ByteSizeLong()) {
    return absl::FailedPreconditionError(
        "the plan has settings that this library does not know; upgrade Tilesmith");
  }
  for (const v1::Step& step : executable.plan().steps()) {
    // A library call has no binary, and the launcher reports one that is missing.
    const auto code = contents_.binaries().find(step.kernel().binary());
    if (code == contents_.binaries().end()) continue;
    v1::Binary& binary = *executable.add_binaries();
    binary.set_hash(code->first);
    binary.set_code(code->second);
  }
  return executable;
}

}  // namespace tilesmith
