// The targets that this build has code for, and which of that code a card runs.
//
// This goes by names and does not ask the runtime. Some HIP runtimes crash on a kernel without code
// for the card, and CUDA's would make a context on every card that is merely described.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// tools/toolchain.py joins the names with slashes, as compiler drivers mangle quotes and commas.
#if !defined(CONVKIT_GPU_TARGETS)
#define CONVKIT_GPU_TARGETS
#endif
#define CONVKIT_QUOTED(...) #__VA_ARGS__
#define CONVKIT_EXPANDED_AND_QUOTED(...) CONVKIT_QUOTED(__VA_ARGS__)

namespace convkit::gpu {

using Names = std::vector<std::string>;

inline Names split_at(char separator, const std::string& text) {
  Names parts;
  for (size_t first = 0; first < text.size(); first += parts.back().size() + 1) {
    parts.push_back(text.substr(first, text.find(separator, first) - first));
  }
  return parts;
}

inline bool has_name(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Empty in the emulator, which is compiled for the card that it describes.
inline Names built_targets() {
  return split_at('/', CONVKIT_EXPANDED_AND_QUOTED(CONVKIT_GPU_TARGETS));
}

// `variable` is the one from which the build takes its targets.
inline std::runtime_error wrong_card_error(const std::string& card, const std::string& card_target,
                                           const std::string& variable) {
  std::string built;
  for (const std::string& target : built_targets()) built += (built.empty() ? "" : " ") + target;
  const std::string setting = variable + "=\"" + built + " " + card_target + "\"";
  return std::runtime_error("torch_convkit was built for " + built + ", and has no code that " +
                            card + " (" + card_target +
                            ") can run. To add this card, run in the source folder: " + setting +
                            " pip install --no-build-isolation --no-deps --force-reinstall .");
}

constexpr int kNoCode = 0;

// The major compute capability that the code for an NVIDIA card was compiled for, or kNoCode. The
// driver takes machine code of the card's own generation, or else compiles the newest PTX it can.
inline int generation_of_code(const Names& targets, int card_major, int card_minor) {
  int generation = kNoCode;
  for (const std::string& target : targets) {  // such as "8.6+PTX" or "9.0a"
    const int major = std::stoi(target);
    const int minor = std::stoi(target.substr(target.find('.') + 1));
    if (std::pair{major, minor} > std::pair{card_major, card_minor}) continue;
    const bool is_for_one_chip = target.find('a') != std::string::npos;
    const bool machine_code_fits = major == card_major && (minor == card_minor || !is_for_one_chip);
    if (machine_code_fits || target.find("+PTX") != std::string::npos) {
      generation = std::max(generation, major);
    }
  }
  return generation;
}

// Generic code, such as gfx11-generic's, serves a family of chips and uses no matrix cores.
enum class AmdCode { kNone, kGeneric, kExact };

// `card` is a chip and its features, such as "gfx942:sramecc+:xnack-". A target may name some too.
inline AmdCode amd_code_for(const Names& targets, const std::string& card) {
  const Names traits = split_at(':', card);
  const auto card_has = [&](const std::string& trait) { return has_name(traits, trait); };
  AmdCode code = targets.empty() ? AmdCode::kExact : AmdCode::kNone;
  for (const std::string& target : targets) {
    const Names needs = split_at(':', target);
    if (std::all_of(needs.begin(), needs.end(), card_has)) return AmdCode::kExact;
    const bool is_generic = target.find("-generic") != std::string::npos;
    if (is_generic && card.rfind(split_at('-', target).front(), 0) == 0) code = AmdCode::kGeneric;
  }
  return code;
}

}  // namespace convkit::gpu
