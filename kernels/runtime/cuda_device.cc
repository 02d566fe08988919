#include "kernels/runtime/cuda_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "kernels/problem/targets.h"
#include "kernels/runtime/cublaslt.h"
#include "kernels/runtime/cuda_driver.h"
#include "kernels/runtime/cuda_kernel.h"
#include "kernels/runtime/cudnn.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// Dense 16-bit FLOPs per multiprocessor and cycle, with fp32 sums.
int FlopsPerCycle(int major, int minor) {
  if (major == 9 || major == 10) return major == 9 ? 4096 : 8192;
  return major == 8 && minor == 0 ? 2048 : 1024;
}

// The timing events are nodes of the graph, so the host's delay in submitting it is not counted.
class CudaRecording final : public Recording {
 public:
  CudaRecording(const CudaDriver& driver, CUcontext context) : driver_(driver), context_(context) {}
  CudaRecording(const CudaRecording&) = delete;
  CudaRecording& operator=(const CudaRecording&) = delete;

  ~CudaRecording() override {
    const ContextScope scope(driver_, context_);
    if (graph_ != nullptr) driver_.cuGraphExecDestroy(graph_);
    for (CUevent event : events_) {
      if (event != nullptr) driver_.cuEventDestroy(event);
    }
    if (stream_ != nullptr) driver_.cuStreamDestroy(stream_);
  }

  absl::Status Capture(const std::function<absl::Status(Stream)>& enqueue) {
    const auto check = [&](CUresult result) { return driver_.Check(result, "record a graph"); };
    RETURN_IF_ERROR(check(driver_.cuStreamCreate(&stream_, CU_STREAM_DEFAULT)));
    for (CUevent& event : events_) RETURN_IF_ERROR(check(driver_.cuEventCreate(&event, 0)));
    RETURN_IF_ERROR(check(driver_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED)));
    absl::Status status =
        check(driver_.cuEventRecordWithFlags(events_[0], stream_, CU_EVENT_RECORD_EXTERNAL));
    status.Update(enqueue(stream_));
    status.Update(
        check(driver_.cuEventRecordWithFlags(events_[1], stream_, CU_EVENT_RECORD_EXTERNAL)));
    CUgraph graph = nullptr;
    status.Update(check(driver_.cuStreamEndCapture(stream_, &graph)));
    if (status.ok()) status = check(driver_.cuGraphInstantiate(&graph_, graph, 0));
    if (graph != nullptr) driver_.cuGraphDestroy(graph);
    return status;
  }

  absl::StatusOr<absl::Duration> Replay() override {
    const ContextScope scope(driver_, context_);
    const auto check = [&](CUresult result) { return driver_.Check(result, "replay a graph"); };
    RETURN_IF_ERROR(check(driver_.cuGraphLaunch(graph_, stream_)));
    RETURN_IF_ERROR(check(driver_.cuStreamSynchronize(stream_)));
    float milliseconds = 0;
    RETURN_IF_ERROR(check(driver_.event_elapsed_time(&milliseconds, events_[0], events_[1])));
    return absl::Milliseconds(milliseconds);
  }

 private:
  const CudaDriver& driver_;
  CUcontext context_;
  CUstream stream_ = nullptr;
  std::array<CUevent, 2> events_{};
  CUgraphExec graph_ = nullptr;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const CudaDriver& driver, CUdevice device, CUcontext context, v1::Device description)
      : driver_(driver), device_(device), context_(context), description_(std::move(description)) {}
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  ~CudaDevice() override {
    cublaslt_.reset();
    cudnn_.reset();
    driver_.cuDevicePrimaryCtxRelease(device_);
  }

  const v1::Device& description() const override { return description_; }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    const ContextScope scope(driver_, context_);
    CUdeviceptr address = 0;
    RETURN_IF_ERROR(driver_.Check(driver_.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
                                  absl::StrCat("allocate ", bytes, " bytes")));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
    return DeviceMemory(reinterpret_cast<std::byte*>(address), [this, address](std::byte*) {
      const ContextScope scope(driver_, context_);
      driver_.cuMemFree(address);
    });
  }

  absl::Status Copy(void* destination, const void* source, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    const ContextScope scope(driver_, context_);
    RETURN_IF_ERROR(driver_.Check(driver_.cuMemcpy(reinterpret_cast<CUdeviceptr>(destination),
                                                   reinterpret_cast<CUdeviceptr>(source), bytes),
                                  "copy"));
    // A copy to the device may return before it ends.
    return driver_.Check(driver_.cuStreamSynchronize(nullptr), "copy");
  }

  absl::Status Fill(void* destination, uint8_t value, int64_t bytes) override {
    const ContextScope scope(driver_, context_);
    return driver_.Check(
        driver_.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(destination), value, bytes, nullptr),
        "fill memory");
  }

  absl::StatusOr<std::unique_ptr<LoadedStep>> Load(const v1::Step& step,
                                                   const v1::Binary* binary) override {
    const ContextScope scope(driver_, context_);
    if (step.has_kernel()) {
      ASSIGN_OR_RETURN(std::shared_ptr<CUmod_st> module, Module(*binary));
      return LoadCudaKernel(driver_, context_, std::move(module), step.kernel(),
                            description_.target().shared_memory_bytes());
    }
    ASSIGN_OR_RETURN(const VendorLibrary* const library, LibraryFor(step));
    return library->Load(step);
  }

  absl::StatusOr<std::vector<LibrarySettings>> Suggest(const v1::Step& step,
                                                       const LaunchArguments& arguments) override {
    const ContextScope scope(driver_, context_);
    ASSIGN_OR_RETURN(const VendorLibrary* const library, LibraryFor(step));
    return library->Suggest(step, arguments);
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(
      std::function<absl::Status(Stream)> enqueue) override {
    const ContextScope scope(driver_, context_);
    auto recording = std::make_unique<CudaRecording>(driver_, context_);
    RETURN_IF_ERROR(recording->Capture(enqueue));
    return recording;
  }

  absl::Status Synchronize() override {
    const ContextScope scope(driver_, context_);
    return driver_.Check(driver_.cuCtxSynchronize(), "finish its work");
  }

 private:
  // Steps that name one binary share its module, which is unloaded with the last of them.
  absl::StatusOr<std::shared_ptr<CUmod_st>> Module(const v1::Binary& binary) {
    const absl::MutexLock lock(mutex_);
    if (std::shared_ptr<CUmod_st> shared = modules_[binary.hash()].lock()) return shared;
    absl::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
    CUmodule module = nullptr;
    RETURN_IF_ERROR(
        driver_.Check(driver_.cuModuleLoadData(&module, binary.code().c_str()), "load a binary"));
    std::shared_ptr<CUmod_st> shared(module, [this](CUmodule unused) {
      const ContextScope scope(driver_, context_);
      driver_.cuModuleUnload(unused);
    });
    modules_[binary.hash()] = shared;
    return shared;
  }

  absl::StatusOr<const VendorLibrary*> LibraryFor(const v1::Step& step) {
    const bool is_cudnn = step.has_cudnn() || step.has_cudnn_attention();
    if (!step.has_cublaslt() && !is_cudnn) {
      return absl::InvalidArgumentError("the plan has an unknown kind of step; upgrade Tilesmith");
    }
    const absl::MutexLock lock(mutex_);
    std::unique_ptr<VendorLibrary>& library = is_cudnn ? cudnn_ : cublaslt_;
    if (!library) {
      ASSIGN_OR_RETURN(library, (is_cudnn ? OpenCudnn : OpenCublasLt)(driver_, context_));
    }
    return library.get();
  }

  const CudaDriver& driver_;
  CUdevice device_;
  CUcontext context_;
  v1::Device description_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<CUmod_st>> modules_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<VendorLibrary> cublaslt_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<VendorLibrary> cudnn_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

int CountCudaDevices() {
  const absl::StatusOr<const CudaDriver*> driver = CudaDriver::Get();
  int count = 0;
  return driver.ok() && (*driver)->cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

absl::StatusOr<v1::Device> DescribeCudaDevice(int ordinal) {
  ASSIGN_OR_RETURN(const CudaDriver* const driver, CudaDriver::Get());
  CUdevice device = 0;
  if (driver->cuDeviceGet(&device, ordinal) != CUDA_SUCCESS) {
    return absl::NotFoundError(absl::StrCat("there is no cuda:", ordinal, "; this machine has ",
                                            CountCudaDevices(), " CUDA devices"));
  }
  absl::Status status;
  const auto check = [&](CUresult result) {
    status.Update(driver->Check(result, "describe the device"));
  };
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver->cuDeviceGetAttribute(&value, which, device));
    return value;
  };
  std::array<char, 256> model{};
  CUuuid uuid{};
  size_t memory_bytes = 0;
  check(driver->cuDeviceGetName(model.data(), model.size() - 1, device));
  check(driver->cuDeviceGetUuid(&uuid, device));
  check(driver->cuDeviceTotalMem(&memory_bytes, device));
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);

  v1::Device description;
  description.set_name(absl::StrCat("cuda:", ordinal));
  description.set_uuid(absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)}));
  v1::Target& target = *description.mutable_target();
  target.set_name(TargetNameOf(model.data()));
  target.set_model(model.data());
  target.set_backend(v1::CUDA);
  target.set_architecture(absl::StrCat("sm_", major, minor));
  target.set_units(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  target.set_shared_memory_bytes(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  target.set_cache_bytes(attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  target.set_memory_bytes(static_cast<int64_t>(memory_bytes));
  // The clock is in kHz, the bus in bits, and data moves on both edges.
  target.set_memory_bytes_per_second(250.0 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                     attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
  // The driver gives the highest clock, which the tensor cores do not hold: prefer the data sheet.
  const auto known = std::ranges::find(BuiltInTargets(), target.name(), &v1::Target::name);
  target.set_matrix_flops_per_second(known != BuiltInTargets().end()
                                         ? known->matrix_flops_per_second()
                                         : 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) *
                                               target.units() * FlopsPerCycle(major, minor));
  RETURN_IF_ERROR(status);

  v1::Stack& stack = *description.mutable_stack();
  stack.set_driver_version(driver->version);
  if (const absl::StatusOr<int64_t> version = CublasLtVersion(); version.ok()) {
    (*stack.mutable_libraries())["cublaslt"] = *version;
  }
  if (const absl::StatusOr<int64_t> version = CudnnVersion(); version.ok()) {
    (*stack.mutable_libraries())["cudnn"] = *version;
  }
  return description;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  ASSIGN_OR_RETURN(v1::Device description, DescribeCudaDevice(ordinal));
  ASSIGN_OR_RETURN(const CudaDriver* const driver, CudaDriver::Get());
  CUdevice device = 0;
  CUcontext context = nullptr;
  RETURN_IF_ERROR(driver->Check(driver->cuDeviceGet(&device, ordinal), "find the device"));
  RETURN_IF_ERROR(
      driver->Check(driver->cuDevicePrimaryCtxRetain(&context, device), "make a context"));
  return std::make_unique<CudaDevice>(*driver, device, context, std::move(description));
}

}  // namespace tilesmith
