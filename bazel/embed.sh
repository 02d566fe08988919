#!/bin/bash
# Usage: embed.sh FUNCTION HEADER SOURCE FILE...
set -euo pipefail
function=$1 header=$2 source=$3
shift 3
declaration="std::vector<std::pair<std::string_view, std::string_view>> $function()"
cat >"$header" <<END
#pragma once
#include <string_view>
#include <utility>
#include <vector>
namespace tilesmith {
// Each file's path and contents.
$declaration;
}
END
{
  cat "$header" | tail -n +2
  echo "using namespace std::string_view_literals;"
  echo "namespace tilesmith { $declaration { return {"
  for file in "$@"; do
    echo "{\"${file#bazel-out/*/bin/}\","
    od -An -v -tx1 "$file" | sed 's/ /\\x/g; s/.*/"&"/'
    echo '""sv},'
  done
  echo "}; } }"
} >"$source"
