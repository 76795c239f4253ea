() => {
  const found = [];
  const main = document.querySelector("[data-testid=stMain]");
  const all = (selector) => [...main.querySelectorAll(selector)].filter((one) => one.checkVisibility());
  const box = (one) => one.getBoundingClientRect();
  const name = (one) => `${one.getAttribute("class") ?? one.tagName}: ${one.textContent.slice(0, 40)}`;

  const plots = ".heat .cells, .intervals .plot, .stVegaLiteChart .role-frame > g > .background";
  for (const plot of all(plots)) if (box(plot).width < 160) found.push(`narrow ${box(plot).width} ${name(plot)}`);
  for (const row of all(".list tr")) if (box(row).height > 340) found.push(`tall ${name(row)}`);
  for (const figure of main.querySelectorAll(".heat .figure"))
    if (!box(figure).width || box(figure).width > box(figure.parentElement).width) found.push(`cut ${name(figure)}`);
  for (const one of [main, ...all(".scroll:has(table)")])
    if (one.scrollWidth > one.clientWidth + 1) found.push(`scrolls sideways ${name(one)}`);
  for (const one of all(".tw *, button, input, .stVegaLiteChart .marks"))
    if (!one.closest(".scroll") && (box(one).right > innerWidth + 1 || box(one).left < box(main).left - 1))
      found.push(`off the page ${name(one)}`);
  for (const picker of all(".stSelectbox input")) {
    const whole = picker.closest("[data-testid=stVerticalBlock]").querySelector(".spelt-out");
    if (picker.scrollWidth > picker.clientWidth + 1 && !(whole?.clientHeight > 10))
      found.push(`cut picker ${picker.value}`);
  }
  // On a phone the sidebar folds away, and squeezes what it holds out of sight.
  const options = [...document.querySelectorAll(".stMultiSelect span, [role=option] *")];
  for (const one of options.filter((option) => box(option).right > 0))
    if (one.clientWidth > 1 && Math.max(one.scrollWidth - one.clientWidth, one.scrollHeight - one.clientHeight) > 2)
      found.push(`cut option ${name(one)}`);

  // The canvas blends each layer of colour as the page does.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour, alpha = 1) => {
    canvas.globalAlpha = alpha;
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) =>
      value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  for (const one of document.querySelectorAll(".stApp *")) {
    const speaks = [...one.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!speaks || !one.checkVisibility({ visibilityProperty: true, opacityProperty: true })) continue;
    if (one.matches("[data-testid=stIconMaterial], [translate=no]")) continue;
    const styles = [];
    for (let at = one; at; at = at.parentElement) styles.unshift(getComputedStyle(at));
    const behind = ["white", ...styles.map((style) => style.backgroundColor)].map((c) => luminance(c)).at(-1);
    const alpha = styles.reduce((product, style) => product * style.opacity, 1);
    const ink = luminance(styles.at(-1)[one instanceof SVGElement ? "fill" : "color"], alpha);
    const contrast = Math.max(ink / behind, behind / ink);
    if (contrast < 4.5) found.push(`faint ${contrast.toFixed(1)} ${name(one)}`);
  }
  return found;
}
