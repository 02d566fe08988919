// The kernels before and after the passes. Expects attention's definitions.
#include "kernels/attention/backward/workspace.cuh"

// A block writes the statistics of a tile of queries, and clears the counters. A query that sees no
// key, or does not exist, gets a log-sum-exp of plus infinity, which makes its P zero.
extern "C" __global__ void __launch_bounds__(256)
    Prepare(const __grid_constant__ Arguments arguments,
            const __grid_constant__ Workspace workspace) {
  constexpr int kWords = kTraits.value_dim / 8;
  constexpr int kLanes = kWords > 8 ? 8 : 4;
  const float infinity = BitCast<float>(0x7F800000);
  AdmitSuccessor();
  WaitForPredecessor();
  if (blockIdx.x == 0 && threadIdx.x < 2) workspace.tickets[threadIdx.x] = 0;
  if (workspace.turns != nullptr && threadIdx.x == 0) workspace.turns[blockIdx.x] = 0;
  const Tiles& tiles = workspace.queries;
  const Tile tile = tiles.At(arguments, arguments.query_offsets, arguments.heads_q,
                             blockIdx.x / tiles.per_line, blockIdx.x % tiles.per_line);
  const Sequence& sequence = tile.sequence;
  if (tile.token >= sequence.queries) return;
  if (workspace.clears_queries &&
      Contributors(arguments, sequence, tile.head, tile.token, tiles.side, sequence.keys) == 0) {
    constexpr int kRowWords = kTraits.head_dim / 8;
    const int rows = Least<int>(tiles.side, sequence.queries - tile.token);
#pragma unroll 1
    for (int i = threadIdx.x; i < rows * kRowWords; i += 256) {
      const int token = sequence.query_start + tile.token + i / kRowWords;
      u16* const row = workspace.q_gradient.Row(sequence.batch, tile.head, token);
      reinterpret_cast<uint4*>(row)[i % kRowWords] = {};
    }
    return;
  }
#pragma unroll 2
  for (int row = threadIdx.x / kLanes; row < tiles.side; row += 256 / kLanes) {
    const int query = Least(tile.token + row, sequence.queries - 1);
    const auto words = [&](const Heads& tensor) {
      return reinterpret_cast<const uint4*>(
          tensor.Row(sequence.batch, tile.head, sequence.query_start + query));
    };
    const float lse = arguments.lse[QueryIndex(arguments, sequence, tile.head, query)];
    float delta = 0;
#pragma unroll
    for (int first = 0; first < kWords; first += kLanes) {
      const int word = first + threadIdx.x % kLanes;
      if (word >= kWords) continue;
      const uint4 o = words(arguments.o)[word];
      const uint4 gradient = words(workspace.o_gradient)[word];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        delta += LoadElement(kType, &o, i) * LoadElement(kType, &gradient, i);
      }
    }
    for (int distance = 1; distance < kLanes; distance *= 2) {
      delta += __shfl_xor_sync(~0U, delta, distance);
    }
    if (threadIdx.x % kLanes != 0) continue;
    const bool live = tile.token + row < sequence.queries && lse != -infinity;
    float* const place = workspace.statistics + u64{blockIdx.x} * 2 * tiles.side;
    place[StatisticsIndex(row)] = live ? lse * kLog2E : infinity;
    place[StatisticsIndex(row) + kDelta] = live ? delta : 0;
  }
}

// A block adds up the splits of one piece of dK or dV, in their order. With no splits it is zeros.
extern "C" __global__ void __launch_bounds__(128)
    Finish(const __grid_constant__ Arguments arguments,
           const __grid_constant__ Workspace workspace) {
  constexpr int kFirstOfV = PiecesOf(kTraits.head_dim);
  const u32 strips = workspace.keys.side / 64;
  const u32 line_strips = workspace.keys.per_line * strips;
  const u32 piece = blockIdx.x % kKeyPieces;
  const u32 strip = blockIdx.x / kKeyPieces % line_strips;
  const u32 line = blockIdx.x / kKeyPieces / line_strips;
  AdmitSuccessor();
  WaitForPredecessor();
  const Tile tile =
      workspace.keys.At(arguments, arguments.key_offsets, arguments.heads_kv, line, strip / strips);
  const Sequence& sequence = tile.sequence;
  const int key = tile.token + strip % strips * 64;
  if (key >= sequence.keys) return;
  float sums[16] = {};
#pragma unroll 4
  for (u32 split = 0; split < workspace.splits; ++split) {
    const u64 number = u64{line * workspace.splits + split} * line_strips + strip;
    AddPieces<1>(sums, workspace.key_sums + (number * kKeyPieces + piece) * kPieceQuads);
  }
  const bool of_k = piece < kFirstOfV;
  const Heads& tensor = of_k ? workspace.k_gradient : workspace.v_gradient;
  const int column = (of_k ? piece : piece - kFirstOfV) * kPieceColumns;
  StorePieces<1>(sums, of_k ? arguments.scale : 1,
                 tensor.Row(sequence.batch, tile.head, sequence.key_start + key) + column,
                 tensor.token_stride, sequence.keys - key,
                 (of_k ? kTraits.head_dim : kTraits.value_dim) - column);
}
