// Runs a TorchScript model or an AOTInductor package that uses torch_convkit, with no Python. The
// model and its inputs go to the device from which they were saved.
#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace {

constexpr const char* kUsage =
    "usage: run_model LIBRARY MODEL INPUTS OUTPUT [CHOOSE]\n"
    "  LIBRARY  the file that torch_convkit.library_path() names\n"
    "  MODEL    from torch.jit.save, or a .pt2 file from aoti_compile_and_package\n"
    "  INPUTS   a tuple of the model's arguments, from torch.save\n"
    "  OUTPUT   receives the result, for torch.load\n"
    "  CHOOSE   measure, model or always: routes PyTorch's own convolutions, as enable() does\n";

// The operators register themselves as the library loads, which must be before the model does.
void load_operators(const std::string& library) {
  if (dlopen(library.c_str(), RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
}

void set_routing(const std::string& choose) {
  torch::jit::Stack arguments{choose};
  c10::Dispatcher::singleton().findSchemaOrThrow("convkit::set_routing", "").callBoxed(arguments);
}

std::vector<c10::IValue> read_arguments(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  const c10::IValue value = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}});
  if (!value.isTuple()) throw std::runtime_error(path + " holds no tuple of arguments");
  return value.toTupleRef().elements().vec();
}

void write_result(const c10::IValue& value, const std::string& path) {
  const std::vector<char> bytes = torch::jit::pickle_save(value);
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

c10::IValue run_torchscript(const std::string& model, const std::vector<c10::IValue>& arguments) {
  return torch::jit::load(model).forward(arguments);
}

// A package takes and gives flat lists of tensors, so its result is always a tuple.
c10::IValue run_package(const std::string& model, const std::vector<c10::IValue>& arguments) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) throw std::runtime_error("INPUTS of a package must all be tensors");
    tensors.push_back(argument.toTensor());
  }
  // The loader's own error would not name the file.
  if (!std::ifstream(model)) throw std::runtime_error("cannot read " + model);
  torch::inductor::AOTIModelPackageLoader package(model);
  const std::vector<at::Tensor> results = package.run(tensors);
  return c10::ivalue::Tuple::create(std::vector<c10::IValue>(results.begin(), results.end()));
}

void run(const std::string& library, const std::string& model, const std::string& inputs,
         const std::string& output, const char* choose) {
  load_operators(library);
  if (choose != nullptr) set_routing(choose);
  const at::NoGradGuard no_gradients;
  const auto run_model = model.ends_with(".pt2") ? run_package : run_torchscript;
  write_result(run_model(model, read_arguments(inputs)), output);
  std::cout << "Wrote " << output << "\n";
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kPaths = 4;
  if (argc != 1 + kPaths && argc != 2 + kPaths) {
    std::cerr << kUsage;
    return EXIT_FAILURE;
  }
  try {
    run(argv[1], argv[2], argv[3], argv[4], argc > 1 + kPaths ? argv[1 + kPaths] : nullptr);
    return EXIT_SUCCESS;
  } catch (const c10::Error& error) {
    std::cerr << "error: " << error.what_without_backtrace() << "\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return EXIT_FAILURE;
}
