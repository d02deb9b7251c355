// Saves the selection as a file.

import { useMutation } from "@tanstack/react-query";
import { getExport } from "../api/client.ts";
import type { Selection } from "../api/types.ts";
import { download } from "../controls/download.ts";

const ENDINGS = { folded: "folded", pprof: "pb.gz" };

async function save(selection: Selection, format: keyof typeof ENDINGS): Promise<void> {
  const name = `warpwatch-${selection.type}-${selection.from.replace(/[-:]|\.\d+/g, "")}.${ENDINGS[format]}`;
  download(await getExport(selection, format), name);
}

export function ExportButtons({ selection }: { selection: Selection }) {
  const { mutate, isPending, error } = useMutation({
    mutationFn: (format: keyof typeof ENDINGS) => save(selection, format),
    networkMode: "always",
  });
  return (
    <div className="actions">
      {error && (
        <span className="error" role="alert">
          The export failed: {error.message}
        </span>
      )}
      {(["folded", "pprof"] as const).map((format) => (
        <button key={format} className="small" disabled={isPending} onClick={() => mutate(format)}>
          Export {format}
        </button>
      ))}
    </div>
  );
}
