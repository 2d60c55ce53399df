#include "derivatives.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "torch_compat.h"

namespace convkit {
namespace {

namespace compiled = torch::dynamo::autograd;

using Sizes = std::vector<c10::SymInt>;

class FormulaNode : public torch::autograd::Node {
 public:
  FormulaNode(const char* name, Formula formula, at::IntArrayRef numbers, c10::SymIntArrayRef sizes,
              at::TensorList tensors)
      : name_(name), formula_(formula), numbers_(numbers), sizes_(sizes.vec()) {
    tensors_.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) tensors_.emplace_back(tensor, /*is_output=*/false);
  }

  std::string name() const override { return name_; }

  Tensors apply(Tensors&& gradients) override {
    const std::lock_guard lock(mutex_);
    return formula_(gradients, unpack());
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& tensor : tensors_) tensor.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& arguments) const override {
    arguments.collect(name());
    arguments.collect(at::IntArrayRef(numbers_));
    arguments.collect(sizes_);
    for (const auto& tensor : tensors_) arguments.collect(tensor, /*is_output=*/false);
  }

  // Compiled autograd first traces with tensors that have no sizes, so the formula goes into its
  // graph as one call, to be traced later.
  Tensors apply_with_saved(const Tensors& gradients, compiled::SwapSavedVariables& swap) override {
    swap.before(sizes_);
    swap.before(tensors_);
    const Saved saved = unpack();
    compiled::PackedArgs packed;
    packed.pack(saved.needed);
    packed.pack(sizes_);
    std::vector<at::TypePtr> types{packed.vec().front().type(),
                                   compiled::IValuePacker<Sizes>::packed_type()};
    for (const at::Tensor& tensor : saved.tensors) {
      packed.pack(tensor);
      types.emplace_back(at::TensorType::get());
    }

    const auto call = [formula = formula_, numbers = numbers_, count = tensors_.size()](
                          const Tensors& inputs, const std::vector<c10::IValue>& values) {
      compiled::PackedArgs arguments(values);
      const auto needed = arguments.unpack<std::vector<bool>>();
      const auto sizes = arguments.unpack<Sizes>();
      Saved restored{needed, numbers, sizes, {}};
      while (restored.tensors.size() < count)
        restored.tensors.push_back(arguments.unpack<at::Tensor>());
      return formula(inputs, restored);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function =
        compiler->bind_function(swap.get_py_compiler(), name(), call, types,
                                /*is_custom_function=*/true, /*is_traceable=*/true);
    using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", function, gradients, packed.vec(),
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    swap.after(sizes_);
    swap.after(tensors_);
    return results;
  }

 private:
  Saved unpack() const {
    Saved saved{{}, numbers_, sizes_, {}};
    for (size_t edge = 0; edge < num_outputs(); ++edge)
      saved.needed.push_back(task_should_compute_output(edge));
    for (const auto& tensor : tensors_) saved.tensors.push_back(tensor.unpack());
    return saved;
  }

  const char* name_;
  Formula formula_;
  at::DimVector numbers_;
  Sizes sizes_;
  std::vector<torch::autograd::SavedVariable> tensors_;
};

}  // namespace

bool requires_history(at::TensorList inputs) {
  return torch::autograd::compute_requires_grad(inputs);
}

void record_history(const char* name, Formula formula, at::TensorList inputs,
                    at::TensorList results, at::IntArrayRef numbers, c10::SymIntArrayRef sizes,
                    at::TensorList tensors_to_save) {
  const auto node = CONVKIT_MAKE_NODE(FormulaNode, name, formula, numbers, sizes, tensors_to_save);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  for (const at::Tensor& result : results) torch::autograd::set_history(result, node);
}

}  // namespace convkit
