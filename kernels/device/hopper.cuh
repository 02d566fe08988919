// Thin wrappers of Hopper's barriers, clusters, tensor copies and warpgroup products. Shared memory
// is addressed by 32-bit offsets.
#pragma once

#include "kernels/device/launch.cuh"

namespace tilesmith::device {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

TILESMITH_INLINE u32 SharedAddress(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// True in one lane. The compiler then knows that the branch has one thread.
TILESMITH_INLINE bool ElectOne() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Tells the compiler that all lanes hold the same value.
TILESMITH_INLINE u32 Uniform(u32 value) { return __shfl_sync(~0U, value, 0); }

template <int kRegisters>
TILESMITH_INLINE void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
TILESMITH_INLINE void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

TILESMITH_INLINE void NamedArrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

TILESMITH_INLINE void NamedSync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Clusters.

TILESMITH_INLINE u32 ClusterRank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

TILESMITH_INLINE u32 ClusterIndex() {
  u32 index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

TILESMITH_INLINE u32 ClusterCount() {
  u32 count;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

// The same place in another block of the cluster.
TILESMITH_INLINE u32 InBlock(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// It orders no memory accesses, and so does not wait for stores to finish.
TILESMITH_INLINE void ClusterArrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

TILESMITH_INLINE void ClusterWait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Makes each block's writes to its shared memory visible to the cluster.
TILESMITH_INLINE void ShareWithCluster() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  ClusterArrive();
  ClusterWait();
  asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
}

TILESMITH_INLINE uint4 LoadFromBlock(u32 address, u32 rank) {
  uint4 words;
  asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(InBlock(address, rank))
               : "memory");
  return words;
}

// The eight bytes arrive whole, and order nothing else.
TILESMITH_INLINE void StoreInBlock(u32 address, u32 rank, u64 value) {
  asm volatile("st.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(InBlock(address, rank)),
               "l"(value)
               : "memory");
}

// Barriers in shared memory.

TILESMITH_INLINE void InitBarrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// With a later sync, makes new barriers visible to tensor copies and to the cluster.
TILESMITH_INLINE void PublishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

TILESMITH_INLINE void Arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

TILESMITH_INLINE void ArriveInBlock(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(InBlock(barrier, rank))
               : "memory");
}

TILESMITH_INLINE void ArriveExpecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Writes to a block of the cluster, and counts the bytes at that block's barrier.
TILESMITH_INLINE void Send(u32 address, u32 barrier, float4 value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5},"
      " [%1];" ::"r"(address),
      "r"(barrier), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

TILESMITH_INLINE void Send(u32 address, u32 barrier, float2 value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::
          "r"(address),
      "r"(barrier), "f"(value.x), "f"(value.y)
      : "memory");
}

// Returns when the barrier's phase of this parity is over.
TILESMITH_INLINE void Await(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      " @!p bra AGAIN; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Tensor copies. Coordinates are listed innermost first.

TILESMITH_INLINE void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

TILESMITH_INLINE void PrefetchBox(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x),
               "r"(y), "r"(z));
}

TILESMITH_INLINE void PrefetchBox(const TensorMap& map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(x), "r"(y), "r"(z), "r"(w));
}

TILESMITH_INLINE void LoadBox(u32 destination, u32 barrier, const TensorMap& map, int x, int y,
                              int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%2, {%3, %4, %5}], [%1];" ::"r"(destination),
      "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z)
      : "memory");
}

TILESMITH_INLINE void LoadBox(u32 destination, u32 barrier, const TensorMap& map, int x, int y,
                              int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%2, {%3, %4, %5, %6}], [%1];" ::"r"(destination),
      "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// Writes and signals at the same offsets in each block that has its bit in `ranks`.
TILESMITH_INLINE void MulticastBox(u32 destination, u32 barrier, const TensorMap& map, int x, int y,
                                   int z, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%2, {%3, %4, %5}], [%1], %6;" ::"r"(destination),
      "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z), "h"(ranks)
      : "memory");
}

TILESMITH_INLINE void MulticastBox(u32 destination, u32 barrier, const TensorMap& map, int x, int y,
                                   int z, int w, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%2, {%3, %4, %5, %6}], [%1], %7;" ::"r"(destination),
      "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "h"(ranks)
      : "memory");
}

// Each thread calls this between its ordinary writes and a tensor copy that reads them.
TILESMITH_INLINE void FenceForCopies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

TILESMITH_INLINE void StoreBox(u32 source, const TensorMap& map, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(
          source),
      "l"(&map), "r"(x), "r"(y), "r"(z)
      : "memory");
}

TILESMITH_INLINE void StoreBox(u32 source, const TensorMap& map, int x, int y, int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(
          source),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// Copies of contiguous bytes. Addresses and sizes are multiples of 16.
TILESMITH_INLINE void LoadBytes(u32 destination, u32 barrier, const void* source, u32 bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2], %3, [%1];" ::
          "r"(destination),
      "r"(barrier), "l"(source), "r"(bytes)
      : "memory");
}

TILESMITH_INLINE void PrefetchBytes(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

TILESMITH_INLINE void StoreBytes(u32 source, void* destination, u32 bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], %2;" ::"r"(source),
               "l"(destination), "r"(bytes)
               : "memory");
}

TILESMITH_INLINE void AddFloats(u32 source, void* destination, u32 bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%1], [%0], %2;" ::"r"(source),
      "l"(destination), "r"(bytes)
      : "memory");
}

TILESMITH_INLINE void CommitStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns when all but this thread's last kPending groups of stores have read their source.
template <int kPending>
TILESMITH_INLINE void AwaitStoreSources() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Stores four 8x8 matrices of 16-bit values, if `wanted`. Lane l gives the address of row l % 8 of
// matrix l / 8. With a branch in place of the flag, the compiler merges the calls that differ in
// their registers, and moves those to local memory.
template <bool kTranspose>
TILESMITH_INLINE void StoreMatrices(bool wanted, u32 address, const u32* pairs) {
#define TILESMITH_STMATRIX(option)                                                             \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p stmatrix.sync.aligned.m8n8.x4" option \
               ".shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(address),                         \
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]), "r"(int{wanted})    \
               : "memory")
  if constexpr (kTranspose) {
    TILESMITH_STMATRIX(".trans");
  } else {
    TILESMITH_STMATRIX("");
  }
#undef TILESMITH_STMATRIX
}

// Where the byte at `offset` lies in a tile whose rows of `width` bytes are swizzled.
TILESMITH_INLINE constexpr u32 Swizzle(u32 offset, int width) {
  return offset ^ (offset >> 3 & (width - 16));
}

// Warpgroup products. The instruction itself depends on its width, so the host writes it.

// Describes a swizzled tile with rows of `width` bytes, that starts `words` of 16 bytes into shared
// memory. An m- or n-major tile's next `width` bytes along that axis lie `chunk_bytes` further on.
TILESMITH_INLINE u64 MatrixDescriptor(u32 words, int width, int chunk_bytes) {
  const u32 swizzle = width == 128 ? 1 : (width == 64 ? 2 : 3);
  return u64{8 * width >> 4 | swizzle << 30} << 32 | (words + (chunk_bytes >> 4 << 16));
}

TILESMITH_INLINE void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

TILESMITH_INLINE void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
TILESMITH_INLINE void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across the wait for its products.
TILESMITH_INLINE void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
TILESMITH_INLINE void Pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }
TILESMITH_INLINE void Pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }

template <typename Value, int kCount>
TILESMITH_INLINE void PinAll(Value (&values)[kCount]) {
#pragma unroll
  for (Value& value : values) Pin(value);
}

}  // namespace tilesmith::device
