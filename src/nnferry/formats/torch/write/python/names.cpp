#include "nnferry/formats/torch/write/python/names.h"

#include <algorithm>
#include <sstream>

namespace nnferry::py {
namespace {

constexpr std::size_t kLongest = 96;

constexpr std::string_view kKeywords =
    "False None True and as assert async await break class continue def del elif else except finally for from global "
    "if import in is lambda nonlocal not or pass raise return try while with yield ";

/// Modules, built-ins, and the letters that linters find ambiguous.
constexpr std::string_view kGlobals =
    "Any Callable F Image Model Path Tensor ValueError ctypes io itertools load math nn np ops re save self storage "
    "torch "
    "abs all any bool dict enumerate float int isinstance len list max min object print range reversed round slice "
    "sorted str sum super tuple type zip I O l";

constexpr std::string_view kModuleAttributes =
    "T_destination add_module apply bfloat16 buffers call_super_init children code compile cpu cuda double "
    "dump_patches "
    "eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule graph half ipu "
    "load_state_dict meta modules mtia named_buffers named_children named_modules named_parameters parameters "
    "recompile register_backward_hook register_buffer register_forward_hook register_forward_pre_hook "
    "register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook "
    "register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook "
    "register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory state_dict tie_weights to "
    "to_empty train training type xpu zero_grad "
    "add_submodule delete_all_unused_submodules delete_submodule print_readable shape_env to_folder";

constexpr std::string_view kPrivateModuleAttributes =
    " _apply _backward_hooks _backward_pre_hooks _buffers _call_impl _compiled_call_impl _forward_hooks "
    "_forward_hooks_always_called _forward_hooks_with_kwargs _forward_pre_hooks _forward_pre_hooks_with_kwargs "
    "_get_backward_hooks _get_backward_pre_hooks _get_item_by_idx _get_name _graph _code _is_full_backward_hook "
    "_load_from_state_dict _load_state_dict_post_hooks _load_state_dict_pre_hooks _maybe_warn_non_full_backward_hook "
    "_modules _named_members _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook "
    "_register_state_dict_hook _replicate_for_data_parallel _save_to_state_dict _slow_forward _state_dict_hooks "
    "_state_dict_pre_hooks _version _wrapped_call_impl";

std::unordered_set<std::string> with_keywords(const std::string& reserved) {
  std::unordered_set<std::string> all;
  std::istringstream words(std::string(kKeywords) + reserved);
  for (std::string word; words >> word;) all.insert(word);
  return all;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

bool is_keyword(std::string_view text) {
  return (' ' + std::string(kKeywords)).find(' ' + std::string(text) + ' ') != std::string::npos;
}

Names Names::for_locals() {
  static const Words kReserved = with_keywords(std::string(kGlobals));
  return Names(kReserved);
}

Names Names::for_attributes() {
  static const Words kReserved = with_keywords(std::string(kModuleAttributes) + std::string(kPrivateModuleAttributes));
  return Names(kReserved);
}

bool Names::claim(const std::string& name) {
  const auto is_allowed = [](char c) { return is_letter(c) || is_digit(c) || c == '_'; };
  if (name.empty() || name.size() > kLongest || is_digit(name[0]) || name.starts_with("__")) return false;
  return std::ranges::all_of(name, is_allowed) && !reserved_->contains(name) && taken_.insert(name).second;
}

std::string Names::fresh(std::string_view hint, std::string_view fallback) {
  // Only ASCII: Python folds other scripts' look-alikes into one name. No leading underscore: classes mangle those.
  std::string base;
  for (const char c : hint.substr(hint.size() - std::min(hint.size(), kLongest))) {
    if (is_letter(c) || is_digit(c)) {
      base += c;
    } else if (!base.empty() && base.back() != '_') {
      base += '_';
    }
  }
  if (base.ends_with('_')) base.pop_back();
  if (base.empty()) base = fallback;
  if (is_digit(base[0])) base = std::string(fallback) + '_' + base;

  std::string candidate = base;
  while (reserved_->contains(candidate) || !taken_.insert(candidate).second)
    candidate = base + '_' + std::to_string(++last_suffix_[base]);
  return candidate;
}

}  // namespace nnferry::py
