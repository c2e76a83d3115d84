// huggingface_hub's cache has a folder for each model, models--OWNER--NAME, with:
//   blobs/ETAG               a file's bytes, which are in ETAG.incomplete until they are verified
//   snapshots/COMMIT/NAME    a link to a blob
//   .no_exist/COMMIT/NAME    an empty file, if the commit has no file of that name
//   refs/BRANCH              the commit that a branch or a tag was last seen at
// Whoever writes a blob holds a lock on .locks/models--OWNER--NAME/ETAG.lock, beside that folder.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <weft/io/hub.h>

#include <random>
#include <set>
#include <thread>

#include "io/files.h"
#include "io/hub_client.h"
#include "io/json.h"
#include "io/text.h"

namespace weft::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view scheme = "hf://";
constexpr const char* config_file = "config.json";
constexpr const char* preprocessor_file = "preprocessor_config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";

/// Such a name means the same in a URL as in a path, and cannot lead out of a folder.
bool is_plain_name(const std::string& name) {
  return !name.empty() && name.size() <= 120 && !name.starts_with('.') &&
         lowercase(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") ==
             std::string::npos;
}

struct ModelName {
  /// Parses OWNER/NAME or OWNER/NAME@REVISION.
  explicit ModelName(std::string text) {
    if (text.ends_with('/')) text.pop_back();
    if (const std::size_t at = text.find('@'); at != std::string::npos) {
      revision = text.substr(at + 1);
      text.erase(at);
    }
    const std::size_t slash = text.find('/');
    owner = text.substr(0, slash);
    name = slash == std::string::npos ? "" : text.substr(slash + 1);
    if (!is_plain_name(owner) || !is_plain_name(name) || !is_plain_name(revision) ||
        text.find("--") != std::string::npos)
      fail("that is not a model's name; give hf://OWNER/NAME or hf://OWNER/NAME@REVISION");
  }

  std::string owner;
  std::string name;
  std::string revision = "main";
};

fs::path cache_folder() {
  const std::string caches = variable_or("XDG_CACHE_HOME", "~/.cache");
  const std::string home = variable_or("HF_HOME", caches + "/huggingface");
  std::string folder =
      variable_or("HF_HUB_CACHE", variable_or("HUGGINGFACE_HUB_CACHE", home + "/hub"));
  if (!folder.starts_with("~/")) return fs::absolute(folder);
  if (variable_or("HOME").empty()) fail("HOME is not set; set HF_HOME to a folder for the cache");
  return folder.replace(0, 1, variable_or("HOME"));
}

bool is_offline() {
  return std::set<std::string>{"1", "on", "true", "yes"}.contains(
      lowercase(variable_or("HF_HUB_OFFLINE")));
}

nlohmann::json json_in(const fs::path& path) try {
  return parse_json<nlohmann::json>(read_bytes(path, 64 << 20));
} catch (const std::exception& error) {
  fail("cannot read {}: {}", printable(path.string()), excerpt(error.what()));
}

std::set<std::string> shards_in(const fs::path& index) {
  const nlohmann::json json = json_in(index);
  if (!json.contains("weight_map") || json["weight_map"].empty())
    fail("its {} has no weight_map", shard_index);
  std::set<std::string> shards;
  for (const nlohmann::json& shard : json["weight_map"]) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!is_plain_name(name) || !name.ends_with(".safetensors"))
      fail("its {} names '{}', which is not a safetensors file beside it", shard_index,
           excerpt(name));
    shards.insert(name);
  }
  return shards;
}

/// The exclusive lock that Python's filelock takes. It waits for as long as another process has it.
class BlobLock {
 public:
  explicit BlobLock(const fs::path& path) {
    fs::create_directories(path.parent_path());
    for (int attempt = 1; !try_lock(path); ++attempt) {
      if (attempt == 200)
        std::fprintf(stderr, "Waiting for another process's download, which holds %s\n",
                     printable(path.string()).c_str());
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

  /// It is false on a file system that has no locks.
  bool is_held() const { return file_.has_value(); }

 private:
  bool try_lock(const fs::path& path) {
    const int number = file_.emplace(path, O_RDWR | O_CREAT).number;
    if (flock(number, LOCK_EX | LOCK_NB) != 0) {
      const bool is_taken = errno == EWOULDBLOCK;
      file_.reset();
      return !is_taken;
    }
    struct stat status {};
    return fstat(number, &status) != 0 || status.st_nlink > 0;  // its last holder may delete it
  }

  std::optional<detail::FileDescriptor> file_;
};

class ModelCache {
 public:
  ModelCache(const ModelName& model, std::vector<std::string> other_files)
      : folder_(cache_folder() / fmt::format("models--{}--{}", model.owner, model.name)),
        revision_(model.revision),
        other_files_(std::move(other_files)) {
    for (const std::string& name : other_files_) {
      if (!is_plain_name(name))
        fail("'{}' is not the name of a file beside the weights; give one such as tokenizer.json",
             excerpt(name));
    }
  }

  const fs::path& folder() const { return folder_; }

  /// The snapshot that the revision was last seen at, if it has all the files that are needed.
  std::optional<fs::path> find() const {
    const std::string commit = is_hash(revision_, 40) ? revision_ : first_bytes(ref(), 40);
    if (!is_hash(commit, 40) || !is_complete(commit)) return std::nullopt;
    return snapshot(commit);
  }

  /// Downloads what the commit's snapshot lacks. Only then does the ref move, so that an earlier
  /// snapshot stays usable.
  fs::path fill(const HubClient& hub, const std::string& commit) const {
    const auto fetch = [&](const std::string& name) {
      if (is_file(snapshot(commit) / name)) return true;
      const RemoteFile file = hub.find(commit, name);
      if (!file.etag.empty()) store(hub, file);
      return !file.etag.empty();
    };
    if (!is_complete(commit)) {
      for (const char* name : {config_file, preprocessor_file}) {
        if (!is_known(commit, name) && !fetch(name)) write(absence(commit, name), "");
      }
      for (const std::string& name : other_files_) {
        if (!fetch(name)) fail("it has no {}", name);
      }
      if (!fetch(weights_file)) {
        if (!fetch(shard_index))
          fail("it has no {} or {}; convert its weights to safetensors", weights_file, shard_index);
        for (const std::string& shard : shards_in(snapshot(commit) / shard_index)) {
          if (!fetch(shard)) fail("it lacks {}, which its index names", shard);
        }
      }
    }
    if (revision_ != commit && first_bytes(ref(), 41) != commit) write(ref(), commit);
    return snapshot(commit);
  }

 private:
  fs::path ref() const { return folder_ / "refs" / revision_; }
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path absence(const std::string& commit, const char* name) const {
    return folder_ / ".no_exist" / commit / name;
  }
  bool is_known(const std::string& commit, const char* name) const {
    return is_file(snapshot(commit) / name) || is_file(absence(commit, name));
  }

  bool is_complete(const std::string& commit) const {
    const fs::path files = snapshot(commit);
    const auto is_there = [&](const std::string& name) { return is_file(files / name); };
    if (!is_known(commit, config_file) || !std::ranges::all_of(other_files_, is_there))
      return false;
    // timm never asks for a preprocessor, but another client may have left out one that matters.
    if (!is_known(commit, preprocessor_file) && is_file(files / config_file) &&
        json_in(files / config_file).contains("model_type"))
      return false;
    if (is_there(weights_file)) return true;
    return is_there(shard_index) && std::ranges::all_of(shards_in(files / shard_index), is_there);
  }

  static void write(const fs::path& path, std::string_view text) {
    fs::create_directories(path.parent_path());
    write_atomically(path, text);
  }

  void store(const HubClient& hub, const RemoteFile& file) const {
    const fs::path blob = folder_ / "blobs" / file.etag;
    const fs::path link = snapshot(file.commit) / file.name;
    fs::create_directories(blob.parent_path());
    fs::create_directories(link.parent_path());
    const BlobLock lock(folder_.parent_path() / ".locks" / folder_.filename() /
                        (file.etag + ".lock"));
    if (is_file(link)) return;  // another process was first
    if (!is_file(blob)) {
      const std::string own = lock.is_held() ? "" : fmt::format(".{:x}", std::random_device()());
      const fs::path partial = blob.string() + own + ".incomplete";
      hub.download(file, partial);
      fs::rename(partial, blob);
    }
    std::error_code error;
    fs::create_symlink(fs::path("../../blobs") / file.etag, link, error);
    if (!is_file(link)) fs::rename(blob, link);  // the file system has no symbolic links
  }

  fs::path folder_;
  std::string revision_;
  std::vector<std::string> other_files_;
};

fs::path model_folder(const ModelName& model, const std::vector<std::string>& other_files) {
  const ModelCache cache(model, other_files);
  const std::optional<fs::path> cached = cache.find();
  if (cached && (is_offline() || is_hash(model.revision, 40))) return *cached;
  if (is_offline())
    fail("HF_HUB_OFFLINE is set, and {} does not have all its files; unset that to download them",
         printable(cache.folder().string()));

  std::optional<HubClient> hub;
  std::string commit;
  try {
    hub.emplace(model.owner + "/" + model.name);
    commit = hub->find(model.revision, config_file).commit;
  } catch (const Error&) {
    if (cached) return *cached;
    throw;
  }
  return cache.fill(*hub, commit);
}

}  // namespace

fs::path local_model_path(const fs::path& weights, const std::vector<std::string>& other_files) {
  if (!weights.native().starts_with(scheme)) return weights;
  try {
    return model_folder(ModelName(weights.string().substr(scheme.size())), other_files);
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot get {}: cannot write {}: {}; set HF_HOME to another folder",
                     excerpt(weights.string()), printable(error.path1().string()),
                     error.code().message());
  } catch (const Error& error) {
    fail<InputError>("cannot get {}: {}", excerpt(weights.string()), error.what());
  }
}

}  // namespace weft::io
