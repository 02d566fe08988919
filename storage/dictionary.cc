#include "storage/dictionary.h"

#include "proto/identity.h"
#include "proto/status.h"
#include "storage/encoding.h"

namespace tilesmith {

const std::string* Dictionary::Intern(std::string_view name) {
  const absl::MutexLock lock(mutex_);
  const auto found = names_.find(name);
  return found != names_.end() ? &*found : &*names_.emplace(name).first;
}

const v1::Config* Dictionary::Intern(const v1::Config& config) {
  const absl::MutexLock lock(mutex_);
  return &configs_.by_name.try_emplace(ConfigName(config), config).first->second;
}

const v1::Stack* Dictionary::Intern(const v1::Stack& stack) {
  const absl::MutexLock lock(mutex_);
  return &stacks_.by_name.try_emplace(StackName(stack), stack).first->second;
}

template <typename Message>
absl::StatusOr<const Message*> Dictionary::DecodeOnce(std::string_view bytes,
                                                      Table<Message>& table) {
  {
    const absl::MutexLock lock(mutex_);
    const auto found = table.by_bytes.find(bytes);
    if (found != table.by_bytes.end()) return found->second;
  }
  Message message;
  RETURN_IF_ERROR(Decode(bytes, message));
  const Message* interned = Intern(message);
  const absl::MutexLock lock(mutex_);
  table.by_bytes.emplace(bytes, interned);
  return interned;
}

absl::StatusOr<const v1::Config*> Dictionary::DecodeConfig(std::string_view bytes) {
  return DecodeOnce(bytes, configs_);
}

absl::StatusOr<const v1::Stack*> Dictionary::DecodeStack(std::string_view bytes) {
  return DecodeOnce(bytes, stacks_);
}

}  // namespace tilesmith
