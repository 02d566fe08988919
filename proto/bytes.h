// Messages as bytes.
#pragma once

#include <string>

#include "absl/log/check.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/message_lite.h"

namespace tilesmith {

// The wire format, with the entries of maps in order, so that every process writes the same.
inline std::string DeterministicBytes(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    CHECK(message.SerializeToCodedStream(&stream));
  }
  return bytes;
}

}  // namespace tilesmith
