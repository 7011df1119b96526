#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace nnferry {

/// A hidden folder beside a destination, in which output is written before it is renamed into place.
/// Whatever is still in it at the end is removed.
class Staging {
 public:
  /// Makes the destination's parent folders, and removes them again unless output arrives.
  explicit Staging(const std::filesystem::path& destination);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Where to write the new files.
  [[nodiscard]] std::filesystem::path folder() const { return root_ / "new"; }

  /// Renames the whole folder to `destination`. False, and changes nothing, if something stands there. Where only files
  /// can be renamed, they arrive one by one as `Plan::names` do.
  [[nodiscard]] bool publish_folder(const std::filesystem::path& destination, const std::vector<std::string>& names);

  /// What to do in a folder.
  struct Plan {
    /// The files that the staged ones replace; one that was not staged is just removed. The first is the graph's: it
    /// leaves first and arrives last, so that it never stands beside the wrong weights.
    std::vector<std::string> names;
    bool replaces = true;  ///< Without it, a file that is there is an error.
    /// The new names of those old files that are to stay.
    std::map<std::string, std::string> backups;
  };

  /// Makes the plan and carries it out, while other conversions keep out of `target`. Old files go only once the new
  /// ones are on the disk. If a step fails, they are put back.
  void publish_files(const std::filesystem::path& target, const std::function<Plan()>& make_plan);

 private:
  std::filesystem::path root_;
  std::vector<std::filesystem::path> made_parents_;  ///< Innermost first.
  bool holds_old_files_ = false;
};

/// Throws if replacing `path` would take away one of the model's own `sources`.
void protect_sources(const std::filesystem::path& path, const std::vector<std::string>& sources);

/// Throws unless `path` is free, or is a file and `force` is set.
void check_replaceable_file(const std::filesystem::path& path, bool force);

/// Whether anything stands at `path`, even a link that leads nowhere.
bool is_occupied(const std::filesystem::path& path);

}  // namespace nnferry
