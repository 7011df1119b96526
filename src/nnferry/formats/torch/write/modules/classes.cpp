#include "nnferry/formats/torch/write/modules/classes.h"

#include <algorithm>
#include <map>

#include "nnferry/formats/torch/write/modules/class_names.h"
#include "nnferry/formats/torch/write/modules/settings.h"
#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;
using Kind = py::Statement::Kind;

/// The items, with those that repeat, singly or in turn, as comprehensions.
Exprs abbreviate(const Exprs& items, bool counts_one) {
  constexpr std::size_t kLongestPeriod = 8;
  Strings texts;
  for (const Expr& item : items) texts.push_back(py::print(item));
  Exprs result;
  for (std::size_t i = 0; i < items.size();) {
    std::size_t period = 1;
    std::size_t count = 1;
    for (std::size_t trial = 1; trial <= kLongestPeriod; ++trial) {
      std::size_t end = i + trial;
      while (end < items.size() && texts[end] == texts[end - trial]) ++end;
      const std::size_t times = (end - i) / trial;
      if (times > 1 && times * trial > count * period) std::tie(period, count) = std::pair(trial, times);
    }
    const auto first = items.begin() + static_cast<std::ptrdiff_t>(i);
    const auto repeated = [&](const Expr& each) {
      return py::each_of(each, py::name("_"), py::builtin("range", {count}));
    };
    if (count == 1 && !(counts_one && items.size() == 1)) {
      result.push_back(*first);
    } else if (period == 1) {
      result.push_back(py::star(py::list({repeated(*first)})));
    } else {
      const Expr turn = py::tuple({first, first + static_cast<std::ptrdiff_t>(period)});
      result.push_back(py::star(py::list({py::each_of(repeated(py::name("layer")), py::name("layer"), turn)})));
    }
    i += count * period;
  }
  return result;
}

class ClassWriter {
 public:
  ClassWriter(Tree& tree, const Variables& variables, const py::Names& locals, py::Names class_names)
      : tree_(&tree),
        variables_(&variables),
        locals_(&locals),
        class_names_(std::move(class_names)),
        constructors_(tree.modules.size()) {}

  /// Inner classes come first: whether two modules are of one class depends on the classes of theirs.
  py::Block write_inner() {
    py::Block classes;
    for (const auto& [height, modules] : levels()) {
      std::vector<Draft> drafts;
      for (Module* module : modules) drafts.push_back(draft(*module));
      std::vector<Family> families = sort_into_families(std::move(drafts), signatures_);
      // Of several with one name, the most common gets that name.
      std::unordered_map<std::string, std::size_t> firsts;
      for (const Family& family : families) firsts.try_emplace(family.draft.hint, firsts.size());
      std::ranges::stable_sort(families, {}, [&](const Family& family) {
        return std::pair(firsts[family.draft.hint], -std::ssize(family.instances));
      });
      for (Family& family : families) classes.push_back(write_class(family));
    }
    return classes;
  }

  Draft draft(Module& module) {
    Draft result{.module = &module, .hint = module.parent != nullptr ? class_hint(module) : ""};
    result.forward = std::move(module.body);
    result.init.push_back(py::evaluate(py::builtin("super", {}).method("__init__", items_of(module))));
    for (const Module* child : module.children) {
      result.init.push_back(child->member != nullptr ? child->member->declaration(child->name)
                                                     : py::assign(py::name("self").attr(child->name), make(*child)));
    }
    py::rewrite(result.forward, [&](const Expr& part) {
      const Module* target = tree_->referred(part);
      return target != nullptr ? std::optional(path_to(*target, module, py::name("self"))) : std::nullopt;
    });
    return result;
  }

  static Expr base_of(const Module& module) {
    const auto is_table = [](const Module* each) { return each->member != nullptr && each->member->is_fixed_table(); };
    return base_class(std::ranges::any_of(module.children, is_table), !module.items.empty());
  }

 private:
  Exprs items_of(const Module& module) {
    Exprs items;
    for (const Module* item : module.items) items.push_back(item != nullptr ? make(*item) : py::nn("Identity", {}));
    // In a recovered class, a list of one block has the form that it has where there are more.
    return abbreviate(items, tree_->is_inferred);
  }

  Expr make(const Module& module) {
    if (module.member != nullptr) return module.member->value;
    if (!module.is_list) return constructors_[module.id];
    const Exprs items = items_of(module);
    if (module.is_sequential) return py::nn("Sequential", items);
    const bool is_one_run = items.size() == 1 && items[0].kind() == Expr::Kind::Starred;
    return py::nn("ModuleList", {is_one_run ? items[0].children()[0] : py::list(items)});
  }

  /// The modules that need a class, by height. Those of one name stand at the height of the highest, so that they meet.
  [[nodiscard]] std::map<std::size_t, std::vector<Module*>> levels() const {
    constexpr int kRounds = 3;
    std::map<std::size_t, std::vector<Module*>> result;
    std::unordered_map<std::string, std::size_t> floors;
    for (int round = 0; round < kRounds; ++round) {
      result.clear();
      std::vector<std::size_t> heights(tree_->modules.size());
      for (auto module = tree_->modules.rbegin(); module->parent != nullptr; ++module) {
        if (module->children.empty() && module->items.empty() && module->body.empty()) continue;
        std::size_t& height = heights[module->id];
        if (!module->is_list) {
          height = std::max(height, floors[class_hint(*module)]);
          result[height++].push_back(&*module);
        }
        heights[module->parent->id] = std::max(heights[module->parent->id], height);
      }
      for (auto& [height, modules] : result) {
        std::ranges::reverse(modules);
        for (const Module* module : modules) floors[class_hint(*module)] = height;
      }
    }
    return result;
  }

  py::Statement write_class(Family& family) {
    Draft& draft = family.draft;
    const Constructor constructor = write_settings(family, signatures_, *locals_);
    const std::string name = class_names_.name(draft);
    py::Statement init{.kind = Kind::Function, .target = py::name("__init__"), .parameters = {{py::name("self")}}};
    for (const py::Parameter& parameter : constructor.parameters) {
      init.parameters.push_back(parameter);
      if (!parameter.fallback) signatures_['.' + name].positional.push_back(parameter.name.text());
      if (parameter.fallback) signatures_['.' + name].options.emplace_back(parameter.name.text(), *parameter.fallback);
    }
    for (std::size_t i = 0; i < family.instances.size(); ++i) {
      tree_->modules[family.instances[i].module->id].class_name = name;
      constructors_[family.instances[i].module->id] = py::name(name).call(constructor.arguments[i]);
    }
    py::Block methods;
    init.body = std::move(draft.init);
    if (init.body.size() > 1 || !draft.module->items.empty()) methods.push_back(std::move(init));
    if (!draft.forward.empty())
      methods.push_back(
          variables_->forward(*draft.module, std::move(draft.forward), *locals_, family.instances.size() > 1));
    return {Kind::Class, py::name(name), base_of(*draft.module), std::move(methods)};
  }

  Tree* tree_;
  const Variables* variables_;
  const py::Names* locals_;
  ClassNames class_names_;
  Signatures signatures_ = layer_signatures();
  Exprs constructors_;  ///< Of each module that has a class.
};

}  // namespace

void write_classes(Tree& tree, const Variables& variables, const py::Names& locals, const py::Names& root_names,
                   Program& program) {
  ClassWriter writer(tree, variables, locals, root_names);
  program.classes = writer.write_inner();
  Draft root = writer.draft(tree.root());
  program.base = ClassWriter::base_of(tree.root());
  program.init = std::move(root.init);
  py::Statement forward = variables.forward(tree.root(), std::move(root.forward), root_names, false);
  program.forward.body = std::move(forward.body);
}

}  // namespace nnferry::pytorch::modules
