// Saves the selection as a file. A plain link cannot, because the request needs the token.

import { useMutation } from "@tanstack/react-query";
import { getExport } from "../api/client.ts";
import type { Selection } from "../api/types.ts";

const ENDINGS = { folded: "folded", pprof: "pb.gz" };

async function save(selection: Selection, format: keyof typeof ENDINGS): Promise<void> {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await getExport(selection, format));
  link.download = `warpwatch-${selection.type}-${selection.from.replace(/[-:]|\.\d+/g, "")}.${ENDINGS[format]}`;
  link.click();
  // The browser reads the blob after the click has returned.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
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
