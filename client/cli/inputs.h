// What `tune` and `estimate` are asked about.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/formats/model_graph.h"
#include "client/formats/shape_file.h"

namespace tilesmith {

// The one problem, those of the file, or the model's tunable ones. Notes what it leaves out.
absl::StatusOr<std::vector<Shape>> ShapesOf(const ProblemInputs& inputs);

// Prints the graph's notes.
absl::StatusOr<ModelGraph> GraphOf(const ModelChoice& choice);

// Its own name, or else a description.
std::string NameOf(const Shape& shape);

// For a message: its name, with its line if it came from `file`.
std::string PlaceOf(const Shape& shape, const std::string& file);

}  // namespace tilesmith
